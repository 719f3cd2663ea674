"""The three answers and the action on real studies, over ten seeds. `python -m benchmarks.decision.trials`"""

import pandas as pd

import itrplatform as itr
from benchmarks.guards import DATA
from benchmarks.speed.harness import publish

SEEDS = 10
STUDIES = {
    "star.csv": {
        "treatment": "treatment", "control": 0, "outcome": "g3treadss",
        "features": "gender race birthmonth birthyear SCHLURBN GRDRANGE GKENRMNT GKFRLNCH GKBUSED GKWHITE",
    },
    "hillstrom.csv.gz": {
        "treatment": "segment", "control": "No E-Mail", "outcome": "visit",
        "features": "recency history mens womens zip_code newbie channel",
    },
    "ggl2008_social_pressure.csv.gz": {
        "treatment": "treatment", "control": "Control", "outcome": "voted", "cluster": "hh_id",
        "features": "sex yob g2000 g2002 p2000 p2002 p2004 hh_size p2004_mean g2004_mean",
    },
    "sipp1991.dta": {
        "treatment": "e401", "control": 0, "outcome": "net_tfa", "design": "observational",
        "features": "age inc educ fsize marr twoearn db pira hown",
    },
}  # fmt: skip


def study_of(file, **options):
    roles = STUDIES[file] | {"features": STUDIES[file]["features"].split()}
    return itr.Study(DATA / file, **{"design": "randomized"} | roles | options)


def answers(file):
    study = study_of(file)
    for seed in range(SEEDS):
        verdict = itr.run(study, seed=seed, metrics=[], tracking=False).verdict
        fields = "effects_differ_p best_arm_differs_p gain lower_bound action arm"
        yield {"study": file, "seed": seed} | {name: getattr(verdict, name) for name in fields.split()}


if __name__ == "__main__":
    pd.set_option("display.width", 200)
    publish("trials", [row for file in STUDIES for row in answers(file)])
