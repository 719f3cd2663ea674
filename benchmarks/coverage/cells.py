"""The cells of the study, and their seeds. Cells may be added, but never removed."""

from dataclasses import dataclass

from benchmarks.coverage import worlds
from benchmarks.coverage.truth import BUDGET
from benchmarks.coverage.worlds import World

REPETITIONS = 1000
REPETITIONS_OF_A_RERUN = 5000
LEAST_COVERAGE = 0.93

# (metric, budget, arm or group)
ATE, PAV, SHARE = ("ate", None, 1), ("pav", None, None), ("share", None, 1)
PAPE, PAPD, AUPEC = ("pape", None, None), ("papd", BUDGET, None), ("aupec", None, None)
GAINS = (("gain", None, 0), ("gain", None, 1))
CORE = (PAV, ("gain", None, 1), PAPE, ("pape", BUDGET, None), AUPEC)
MORE = (
    ("gain", None, 0), ("pav", BUDGET, None), ("gain", BUDGET, 1), SHARE, ("qini", None, None),
    ("autoc", None, None), ("gates", None, 1), ("gates", None, 5),
)  # fmt: skip
TOP_GROUP, BAND = ("gates", None, 5), ("band", None, None)
FEW = (ATE, GAINS[0], TOP_GROUP, *CORE)


@dataclass(frozen=True)
class Scenario:
    """Repetition `r` draws from `default_rng([seed, r])`. PAPD compares the first policy with the last."""

    seed: int
    world: World
    policies: tuple[str, ...]
    measures: tuple[tuple, ...]
    repeats: int = 1

    @property
    def cells(self):
        """(policy, metric, budget, arm or group)"""
        whose = {"ate": [None], "papd": self.policies[:1]}
        return [(policy, *each) for each in self.measures for policy in whose.get(each[0], self.policies)]


ALL, STABLE, UNSTABLE = ("ridge", "tree", "fixed"), ("ridge", "fixed"), ("tree", "fixed")
CONSTANT_ERROR = 2 / 500**0.5
"""The standard error of the average effect among 500 units, with the features adjusted for."""

SCENARIOS = {
    "none, 500": Scenario(1, World(500, 0.0), ALL, (ATE, PAPD, *CORE, *MORE)),
    "weak, 500": Scenario(2, World(500, 0.2), ALL, (PAPD, *CORE, *MORE)),
    "strong, 500": Scenario(3, World(500, 1.0), ALL, (PAPD, BAND, *CORE, *MORE)),
    "none, 5000": Scenario(4, World(5000, 0.0), ("tree",), CORE),
    "weak, 5000": Scenario(5, World(5000, 0.06), STABLE, (PAPD, *CORE)),
    "strong, 5000": Scenario(6, World(5000, 1.0), ALL, (PAPD, *CORE)),
    "10/90 split": Scenario(7, worlds.Unbalanced(1000), STABLE, (ATE, TOP_GROUP, *CORE)),
    "2% binary": Scenario(8, worlds.Rare(20_000), STABLE, (ATE, *CORE)),
    "skewed spend": Scenario(9, worlds.Spend(5000), STABLE, (ATE, TOP_GROUP, *CORE)),
    "tied scores": Scenario(10, worlds.Tied(500), UNSTABLE, (TOP_GROUP, *CORE)),
    "40 clusters": Scenario(11, worlds.Clustered(1000), STABLE, (ATE, *CORE)),
    "strata": Scenario(12, worlds.Stratified(1000), STABLE, (ATE, *CORE)),
    "weights": Scenario(13, worlds.Weighted(1000), STABLE, (ATE, TOP_GROUP, *CORE)),
    "three arms": Scenario(
        14, worlds.ThreeArms(1000), STABLE, (("ate", None, 2), ("cost", None, None), *CORE)
    ),
    "confounding": Scenario(15, worlds.Confounded(1000), STABLE, (ATE, *CORE)),
    "constant, 0 SE": Scenario(16, World(500, 0.0, 0.0), ("constant",), (PAV, *GAINS)),
    "constant, 1 SE": Scenario(17, World(500, 0.0, CONSTANT_ERROR), ("constant",), (PAV, *GAINS)),
    "constant, 2 SE": Scenario(18, World(500, 0.0, 2 * CONSTANT_ERROR), ("constant",), (PAV, *GAINS)),
    "12 clusters": Scenario(19, worlds.Clustered(600, clusters=12), STABLE, (ATE, PAV, GAINS[1], PAPE)),
    "1% binary, 5% control": Scenario(20, worlds.SmallControl(2000), STABLE, FEW),
    "1% binary, 2% control": Scenario(21, worlds.SmallControl(10_000, control=0.02), STABLE, FEW),
    "3% binary, 10% control, harm": Scenario(
        22, worlds.SmallControl(1500, effect=-1.5, rate=0.03, control=0.1), STABLE, FEW
    ),
    "spend, 5% holdout": Scenario(23, worlds.SpendWithHoldout(4000, rate=0.03), STABLE, FEW),
    "very skewed spend, 10% holdout": Scenario(
        24, worlds.SpendWithHoldout(5000, rate=0.05, control=0.1, skew=1.5), STABLE, FEW
    ),
    "one cluster of 80%": Scenario(25, worlds.OneLargeCluster(2000), STABLE, FEW),
    "one cluster of 30%": Scenario(26, worlds.OneLargeCluster(2000, largest=0.3), STABLE, FEW),
    "Zipf clusters": Scenario(27, worlds.ZipfClusters(2000, clusters=60), STABLE, FEW),
    "none, 500, three repeats": Scenario(28, World(500, 0.0), ("ridge",), (*CORE, *MORE), repeats=3),
}
