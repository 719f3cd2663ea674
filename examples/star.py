"""Imai and Li's analysis of the Tennessee STAR trial: who should be put in a small class?

Run with `python examples/star.py star.csv`, on the extract that comes with their R package evalITR. It
follows their design: three test scores, their variance formulas, five folds, a lasso and a forest, and no
budget or one of 20%. The learners are our own, so the estimates are not theirs digit for digit.
"""

import sys

import pandas as pd

import itrplatform as itr

OUTCOMES = {"reading": "g3treadss", "mathematics": "g3tmathss", "writing": "g3tlangss"}
CATEGORIES = ["gender", "race", "SCHLURBN", "GRDRANGE"]
NUMBERS = ["birthmonth", "birthyear", "GKENRMNT", "GKFRLNCH", "GKBUSED", "GKWHITE"]
LEARNERS = [
    {"name": "t", "model": "lasso", "label": "lasso"},
    {"name": "r", "model": "random_forest", "label": "forest"},
]

pupils = pd.read_csv(sys.argv[1], dtype=dict.fromkeys(CATEGORIES, "category"))
tables = []
for subject, outcome in OUTCOMES.items():
    study = itr.Study(
        pupils,
        treatment="treatment",
        control=0,
        outcome=outcome,
        features=CATEGORIES + NUMBERS,
        design="randomized",
    )
    result = itr.run(
        study,
        LEARNERS,
        budgets=0.2,
        inference="neyman",
        metrics=["pape", "papd", "aupec"],
        outcome_model="linear",
        tracking=False,
    )
    print(f"{subject}: {result.verdict}\n")
    tables.append(result.table().query("metric in ('pape', 'papd', 'aupec')").assign(subject=subject))

table = pd.concat(tables)[["subject", "policy", "metric", "budget", "estimate", "std_error"]]
print(table.to_string(index=False, float_format="{:.2f}".format))
