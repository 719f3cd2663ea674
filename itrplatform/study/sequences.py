"""Fixed sequences of arms, which are a sequential trial's embedded regimes.

Options may depend on how a unit responded, so a sequence lists one or more arms for each stage. A unit gets
the first of them that it is allowed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from itrplatform.arrays import Flags, Ints
from itrplatform.errors import ItrError, check_limit
from itrplatform.study.sample import Sample, StageSample
from itrplatform.study.schema import FixedSequence, StageSchema

FEWEST_FOLLOWERS = 10
_FEWER = "Merge periods into fewer stages, or arms into fewer."

type Preferred = tuple[int, ...]


def every_sequence(arms: Sequence[int]) -> tuple[FixedSequence, ...]:
    """Given how many arms each stage has. The first is the control throughout."""
    return tuple(product(*([(arm,) for arm in range(count)] for count in arms)))


def sequence_labels(sequences: Sequence[FixedSequence], schemas: Sequence[StageSchema]) -> tuple[str, ...]:
    return tuple(
        " > ".join(
            " or ".join(str(schema.arms[arm]) for arm in own)
            for schema, own in zip(schemas, each, strict=False)
        )
        for each in sequences
    )


def first_allowed(preferred: Preferred, allowed: Flags) -> Ints:
    """Each unit's arm. One that is allowed none of the `preferred` gets the first that it is allowed."""
    if allowed[:, preferred[0]].all():
        return np.broadcast_to(preferred[0], len(allowed))
    order = np.array([*preferred, *range(allowed.shape[1])])
    return np.asarray(order[allowed[:, order].argmax(axis=1)])


def arms_under(sequence: FixedSequence, sample: Sample) -> list[Ints]:
    """Every unit's arm at every stage."""
    return [first_allowed(own, stage.allowed) for own, stage in zip(sequence, sample.stages, strict=True)]


def arms_by_sequence(sequences: Sequence[FixedSequence], chosen: Ints, stage: int, allowed: Flags) -> Ints:
    """Each unit's arm at one stage, under the sequence that was chosen for it."""
    arm = np.zeros(len(chosen), np.intp)
    for each in np.unique(chosen):
        arm[chosen == each] = first_allowed(sequences[each][stage], allowed[chosen == each])
    return arm


def with_sequences(sample: Sample) -> Sample:
    """The sample with its sparse paths closed, and with the sequences that enough units followed."""
    check_limit("treatment sequences", prod(stage.arms for stage in sample.stages), _FEWER)
    completed = sample.stages[-1].uncensored
    stages = (sample.stages[0], *(_closed(sample, number) for number in range(1, len(sample.stages))))
    sequences = tuple(_followed(stages, completed))
    check_limit("treatment sequences", len(sequences), _FEWER)
    if len(sequences) < 2:
        names = ", ".join(stage.schema.treatment for stage in stages)
        raise ItrError(
            f"Too little overlap among treatment sequences: of those of {names}, {len(sequences)} had "
            f"{FEWEST_FOLLOWERS} followers, and it takes two. {_FEWER}"
        )
    return replace(sample, stages=stages, sequences=sequences)


def sparse_paths(sample: Sample) -> list[str]:
    """The closed paths, as users read them."""
    schemas = [stage.schema for stage in sample.stages]
    return [
        " > ".join(str(own.arms[arm]) for own, arm in zip(schemas, path, strict=False) if arm >= 0)
        for schema in schemas
        for path in dict.fromkeys(path for path, _ in schema.sparse)
    ]


def check_path_is_open(name: str, arms: Sequence[Ints], sample: Sample) -> None:
    """A fixed regime must not lead its followers down a sparse path."""
    following = np.ones(len(sample), bool)
    for number, (stage, arm) in enumerate(zip(sample.stages, arms, strict=True)):
        taken = np.column_stack([*(each.arm for each in sample.stages[:number]), arm])
        for path, menu in stage.schema.sparse:
            closed = ~stage.allowed[:, path[-1]] & (stage.allowed <= menu).all(axis=1)
            if (following & closed & (stage.arm >= 0) & (taken == path).all(axis=1)).any():
                raise ItrError(
                    f"{name!r} gives {stage.schema.arms[path[-1]]!r} at {stage.schema.treatment!r} "
                    "after a history "
                    f"with which fewer than {FEWEST_FOLLOWERS} units got it, so its value is unknown."
                )
        following &= (stage.arm < 0) | (stage.arm == arm)


def _closed(sample: Sample, number: int) -> StageSample:
    """An arm is closed to the units with some earlier arms and options, if hardly any of them took it."""
    stage, completed, sparse = sample.stages[number], sample.stages[-1].uncensored, []
    earlier = np.column_stack([each.arm for each in sample.stages[:number]])
    groups, group_of = np.unique(np.column_stack([earlier, stage.allowed]), axis=0, return_inverse=True)
    for code, group in enumerate(groups):
        path, menu = group[:number].tolist(), group[number:].astype(bool)
        without_choice, *counts = np.bincount(
            stage.arm[(group_of == code) & completed] + 1, minlength=stage.arms + 1
        ).tolist()
        # Those who had no choice follow every path, but say nothing of this arm.
        enough = max(FEWEST_FOLLOWERS - without_choice, FEWEST_FOLLOWERS // 2)
        thin = np.flatnonzero(menu & (np.array(counts) < min(enough, max(counts))))
        sparse += [((*path, arm), tuple(menu.tolist())) for arm in thin.tolist()]
    if not sparse:
        return stage
    schema = stage.schema.model_copy(update={"sparse": tuple(sparse)})
    return replace(stage, schema=schema, allowed=schema.without_sparse(stage.allowed, earlier))


def _followed(stages: Sequence[StageSample], following: Flags) -> Iterator[FixedSequence]:
    """The ways on from the first of these stages, for the units that have followed a sequence until then."""
    if not stages:
        yield ()
        return
    stage = stages[0]
    deciding = following & (stage.arm >= 0)
    for preferred in _ways(stage.allowed[deciding]) if deciding.any() or stage.allowed.all() else [(0,)]:
        still = following & ((stage.arm < 0) | (stage.arm == first_allowed(preferred, stage.allowed)))
        if still.sum() >= FEWEST_FOLLOWERS:
            yield from ((preferred, *rest) for rest in _followed(stages[1:], still))


def _ways(allowed: Flags) -> list[Preferred]:
    """The distinct ways to give one arm to all units with the same options."""
    if allowed.all():
        return [(arm,) for arm in range(allowed.shape[1])]
    menus = np.unique(allowed, axis=0)[::-1]
    menus = menus[np.argsort(-menus.sum(axis=1), kind="stable")]
    check_limit("treatment sequences", prod(menus.sum(axis=1).tolist()), "Give `allowed` fewer combinations.")
    ways: dict[tuple[int, ...], Preferred] = {}
    for picks in product(*(np.flatnonzero(menu).tolist() for menu in menus)):
        # An arm that is open more widely goes later, or it would be picked for the other menus too.
        preferred = tuple(sorted(dict.fromkeys(picks), key=lambda arm: (menus[:, arm].sum(), not arm)))
        given = tuple(first_allowed(preferred, menus).tolist())
        ways.setdefault(given, tuple(arm for arm in preferred if arm in given))
    return [ways[given] for given in sorted(ways)]
