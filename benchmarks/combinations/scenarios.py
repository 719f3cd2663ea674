"""The scenario table: a covering array of every pair of switches that the allowlist combines."""

from itertools import combinations, product

import numpy as np

from itrplatform.study.combinations import is_allowed

SWITCHES = {
    "observational": ["observational"],
    "adaptive": ["adaptive", "time"],
    "ramp": ["time"],
    "strata": ["strata"],
    "pairs": ["strata"],
    "cluster": ["cluster"],
    "weights": ["weights"],
    "target": ["target"],
    "several_arms": ["several_arms"],
    "allowed": ["allowed"],
    "stages": ["stages"],
    "missing": ["missing_weight"],
    "event": ["event"],
    "competing_event": ["event", "competing_event"],
    "costs": ["costs"],
    "spent": ["spent"],
    "value_column": ["value_column"],
    "received": ["received"],
    "budget": ["budget"],
    "caps": ["budget", "caps"],
}
"""The features of the allowlist that each switch of the process uses. Every scenario has a guardrail."""
ALTERNATIVES = [
    {"adaptive", "ramp", "pairs"},
    {"adaptive", "observational", "pairs"},
    {"strata", "pairs"},
    {"event", "competing_event"},
    {"budget", "caps"},
]
"""Switches that set the same option, or the same assignment."""
MAX_SWITCHES = 6
SEARCH_COUNT = 60


def are_compatible(first, second):
    if any({first, second} <= group for group in ALTERNATIVES):
        return False
    return all(
        one == other or is_allowed(one, other) for one, other in product(SWITCHES[first], SWITCHES[second])
    )


def list_scenarios():
    """Return sets of switches. Each is the one among some random sets that covers most new pairs."""
    rng = np.random.default_rng(0)
    compatible = {frozenset(pair) for pair in combinations(SWITCHES, 2) if are_compatible(*pair)}
    uncovered = set(compatible)
    scenarios = []
    while uncovered:
        candidates = [_draw_scenario(rng, compatible, uncovered) for _ in range(SEARCH_COUNT)]
        scenarios.append(max(candidates, key=lambda switches: len(_list_pairs(switches) & uncovered)))
        uncovered -= _list_pairs(scenarios[-1])
    return scenarios


def _draw_scenario(rng, compatible, uncovered):
    switches = set(sorted(map(sorted, uncovered))[rng.integers(len(uncovered))])
    while len(switches) < MAX_SWITCHES:
        options = [
            option
            for option in map(str, rng.permutation(list(SWITCHES)))
            if all(frozenset({option, each}) in compatible for each in switches)
        ]
        if not options:
            break
        switches.add(max(options, key=lambda option: len(_list_pairs({*switches, option}) & uncovered)))
    return frozenset(switches)


def _list_pairs(switches):
    return set(map(frozenset, combinations(switches, 2)))
