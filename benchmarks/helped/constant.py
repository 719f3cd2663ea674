"""How often does `auto` name a moderator of a constant effect? `python -m benchmarks.helped.constant`"""

from joblib import Parallel, delayed

from benchmarks.decision.studies import UNITS, generator, run, trial
from benchmarks.speed.harness import publish

STUDIES = 300


def names_one(number):
    result, _ = run(trial("constant", generator("constant", number), UNITS), "auto", metrics=["moderator"])
    return (result.moderators().ci_low > 0).any()


if __name__ == "__main__":
    named = Parallel(-1)(delayed(names_one)(number) for number in range(STUDIES))
    publish("constant_effect", [{"studies": STUDIES, "name a moderator": sum(named)}])
