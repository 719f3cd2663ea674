"""Taking a table through a policy, a piece at a time, to see whether it has drifted."""

import numpy as np

from itrplatform.errors import ItrError
from itrplatform.policy.decider import Decider
from itrplatform.policy.drift import Drift, Profile, find_drift
from itrplatform.table.columns import among, select_columns
from itrplatform.table.connector import Connector


def check_drift(decider: Decider, source: Connector) -> Drift:
    """Only the columns that the policy needs are checked."""
    spec, arms, needed = decider.spec, decider.schema.arms, decider.required_columns(ranking=False)
    profile = spec.profiles[decider.stage] if spec.profiles else Profile(columns=(), units=1, independence=1)
    profile = profile.model_copy(
        update={"columns": [each for each in profile.columns if each.column.name in needed]}
    )
    for_ties = among(source.headers(needed), decider.tie_columns) if spec.threshold else []
    text = [*(each.name for each in decider.deciding.columns if each.categorical), *filter(None, [spec.id])]
    counts, given = [np.zeros(len(each.shares)) for each in profile.columns], np.zeros(len(arms), int)
    rows, failure = 0, None
    for frame in source.batches([*needed, *for_ties], text):
        table = select_columns(frame, needed)
        eligible = decider.schema.read_eligible(table)
        rows += int(eligible.sum())
        for total, own in zip(counts, profile.columns, strict=True):
            total += own.count(table[own.column.name][eligible])
        try:
            gains = decider.net_gains(frame, warn=False, ties=False, ranking=False)
            given += np.bincount(decider.choose(gains)[eligible], minlength=len(arms))
        except ItrError as error:  # a user's pipeline may fail on the very drift that is to be reported
            failure = error
    if not rows:
        raise ItrError("There are no rows to check.")
    shares = decider.expected_shares
    by_arm = {} if failure else dict(zip(arms, zip(shares, given / rows, strict=False), strict=False))
    drift = find_drift(profile, counts, rows, by_arm, not decider.stage)
    if failure and drift.passed:
        raise failure
    return drift
