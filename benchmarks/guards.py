"""How often do the validity checks fire on valid data? `python -m benchmarks.guards`

Each simulated study evaluates, on a new experiment, a policy that was learned from an earlier experiment on
the same customers. It has a column of costs that was known beforehand, a date, and stated probabilities.
"""

import contextlib
import runpy
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import itrplatform as itr
from benchmarks.coverage.parts import LeastSquares, Ridge
from benchmarks.speed.harness import publish

STUDIES = 500
ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
GUARDS = {
    "spent cost": "was spent",
    "caused feature": "Adjusting for the features",
    "repeated rows": "repeat another",
    "training rows": "was trained on",
    "emptied feature": "is empty in",
    "empty feature": "has no values",
    "outcome copy": "is a copy of that outcome",
    "sample ratio": "Sample ratio mismatch",
    "split over time": "The split changed over time",
    "predictable arm": "The features predict",
    "overlap": "Poor overlap",
    "follow-up": "Too little follow-up",
}
DESIGNS = {
    "100 units": {"units": 100},
    "2,000 units, three arms": {"units": 2000, "shares": (0.4, 0.3, 0.3)},
    "few distinct rows": {"units": 1500, "discrete": True},
    "5% control, skewed": {"units": 2000, "shares": (0.05, 0.95), "skewed": True},
    "20 clusters": {"units": 1000, "clusters": 20},
    "strata": {"units": 1000, "strata": True},
    "dominant feature": {"units": 500, "baseline_weight": 8},
}


def experiments(
    rng,
    units,
    shares=(0.5, 0.5),
    discrete=False,
    skewed=False,
    clusters=None,
    strata=False,
    baseline_weight=1,
):
    """Two experiments on the same customers."""
    x = rng.integers(0, 6, (units, 3)) - 2.5 if discrete else rng.normal(size=(units, 3))
    site = np.arange(units) % (clusters or units)
    x = np.exp(x) if skewed else x + bool(clusters) * rng.normal(size=(units, 1))[site]
    customers = pd.DataFrame(x, columns=list("abc")).assign(site=site, large=x[:, 0] > 0)
    customers["fee"] = 0.05 * rng.lognormal(0, 1 + skewed, units)
    options = {"cluster": "site"} if clusters else {"strata": "large"} if strata else {}
    customers["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(site % 30, "D")
    customers["probability"] = 0.3 + 0.4 * customers.large
    options["probabilities"] = {1: "probability"} if strata else dict(enumerate(shares))
    if not clusters:
        options["time"] = "day"
    for _ in range(2):
        # Clusters are randomized completely, and single units by independent draws.
        draws = (rng.permutation(clusters) + 0.5)[site] / clusters if clusters else rng.random(units)
        arm = (
            (draws < customers.probability).astype(int)
            if strata
            else np.searchsorted(np.cumsum(shares), draws)
        )
        y = baseline_weight * x[:, 1] + (arm > 0) * x[:, 0] + rng.normal(size=units)
        yield itr.Study(
            customers.assign(arm=arm, y=y > 2 if discrete else y), treatment="arm", control=0, outcome="y",
            features=list("abc"), design="randomized", costs={1: "fee"}, value=1, **options,
        )  # fmt: skip


def alarms(job):
    """The guards that a job sets off."""
    try:
        with warnings.catch_warnings(action="ignore"):
            said = " ".join(job().diagnostics.contradictions)
    except itr.ItrError as error:
        said = str(error)
        if not any(words in said for words in GUARDS.values()):
            raise
    return [guard for guard, words in GUARDS.items() if words in said]


def simulated(design):
    """Count the alarms. Both the fit and the evaluation run the checks, so each counts as a trial."""
    options = {"outcome_model": LeastSquares(), "n_jobs": 1}
    counts = Counter()
    for index in range(STUDIES):
        earlier, later = experiments(np.random.default_rng([11, index]), **DESIGNS[design])

        def job(earlier=earlier, later=later):
            policy = itr.fit(earlier, Ridge(), **options)
            counts["trials"] += 1
            return itr.evaluate(later, scores={"policy": policy}, metrics=[], tracking=False, **options)

        counts.update(["trials", *alarms(job)])
    return {"data": design, "design": "randomized", "trials": counts["trials"]} | {
        guard: counts[guard] for guard in GUARDS
    }


def real_studies():
    """Every data set beside the checkout, as a frame and the study's options."""

    def single(frame, treatment, control, outcome, left_out=(), design="randomized", **options):
        named = [
            options[role] for role in ("strata", "cluster", "event", "received", "time") if role in options
        ]
        others = [treatment, outcome, *left_out, *named]
        roles = {"treatment": treatment, "control": control, "outcome": outcome, "design": design}
        return itr.Study(frame, features=frame.columns.drop(others), **roles, **options)

    def staged(frame, outcome, *stages):
        return itr.Study(frame, outcome=outcome, design="randomized", stages=stages)

    def read(name):
        return pd.read_csv(DATA / name)

    for outcome in (scores := ["g3tlangss", "g3treadss", "g3tmathss"]):
        yield f"STAR, {outcome}", single(read("star.csv"), "treatment", 0, outcome, scores)
    thirds = dict.fromkeys(["Mens E-Mail", "Womens E-Mail"], 1 / 3)
    for outcome in (results := ["visit", "conversion", "spend"]):
        yield (
            f"Hillstrom, {outcome}",
            single(read("hillstrom.csv.gz"), "segment", "No E-Mail", outcome, results, probabilities=thirds),
        )
    quarters = dict.fromkeys([1, 2, 3], 0.25)
    later = ["treat", "offtrt", "cd496", "r", "cd820", "cens", "days", "pidnum"]
    yield (
        "ACTG 175",
        single(read("actg175.csv"), "arms", 0, "cd420", later, strata="strat", probabilities=quarters),
    )
    voters = read("ggl2008_social_pressure.csv.gz")
    ninths = dict.fromkeys(["Civic Duty", "Hawthorne", "Self", "Neighbors"], 1 / 9)
    unused = ["cluster", "numberofnames"]
    yield (
        "voters",
        single(voters, "treatment", "Control", "voted", unused, cluster="hh_id", probabilities=ninths),
    )
    schools = read("bruhn2016_schools.csv")
    yield (
        "schools",
        single(schools, "treatment", 0, "outcome.test.score", cluster="school", probabilities={1: 0.5}),
    )
    yield (
        "retinopathy",
        single(
            read("retinopathy.csv"), "trt", 0, "futime", ["rownames"], strata="id", event="status", horizon=48
        ),
    )
    deaths = read("colon.csv.gz").query("etype == 2").drop(columns=["rownames", "id", "study", "etype"])
    thirds = {"Lev": 1 / 3, "Lev+5FU": 1 / 3}
    yield "colon", single(deaths, "rx", "Obs", "time", event="status", horizon=1825, probabilities=thirds)
    liver = read("pbc.csv").assign(status=lambda rows: rows.status > 0)
    yield "PBC", single(liver, "trt", 2, "time", ["id"], event="status", horizon=1825, probabilities={1: 0.5})
    training = {"received": "training", "time": "radate"}
    yield "JTPA", single(read("jtpa.csv.gz"), "assignmt", 0, "earnings", ["recid"], **training)
    yield "welfare", single(read("welfare-small.csv.gz"), "D", 0, "Y", ["Unnamed: 0"])
    promotions = read("starbucks_training.csv.gz")
    yield "Starbucks", single(promotions, "Promotion", "No", "purchase", ["ID"], probabilities={"Yes": 0.5})
    yield "IBS", single(read("ibs_doses.csv"), "dose", 0, "resp")
    loans = read("loan_offers.csv.gz")
    loans["stratum"] = loans.risk + loans.wave.astype(str)
    loans["is_low_rate"] = loans.offer4 < loans.groupby("stratum").offer4.transform("median")
    unused = ["offer4", "tookup", "amountbrw_unc", "badacct_last"]
    yield "loans", single(loans, "is_low_rate", False, "applied", unused, strata="stratum")
    first = itr.Stage(treatment="A1", control=0, features=[])
    second = itr.Stage(treatment="A2", control=0, features=["O2"])
    yield "CODIACS", staged(read("codiacs.csv.gz"), "Y", first, second)
    savings = pd.read_stata(DATA / "sipp1991.dta")
    savings = savings["e401 net_tfa age inc educ fsize marr twoearn db pira hown".split()]  # noqa: SIM905
    yield "401(k)", single(savings, "e401", 0, "net_tfa", design="observational")
    for number in range(1, 6):
        z = read(f"acic2016/zymu_{number}.csv")
        frame = read("acic2016/x.csv").assign(z=z.z, y=z.y1.where(z.z == 1, z.y0))
        yield f"ACIC {number}", single(frame, "z", 0, "y", design="observational")
    for number in range(1, 11):
        frame, truth = read(f"ihdp/ihdp_npci_{number}.csv"), ["y_cfactual", "mu0", "mu1"]
        yield f"IHDP {number}", single(frame, "treatment", 0, "y_factual", truth, "observational")
    races = read("blackwell_negative_campaigning.csv")
    yield "campaigns", single(races, "d.gone.neg", 0, "demprcnt", design="observational", cluster="demName")
    baseline = ["gender", "race", "parentBMI", "baselineBMI"]
    first = itr.Stage(treatment="A1", control="CD", features=baseline)
    second = itr.Stage(treatment="A2", control="CD", features=["month4BMI"])
    yield "BMI", staged(read("bmidata_simulated.csv"), "month12BMI", first, second)
    first = itr.Stage(treatment="a1", control=-1, features=["o11", "o12", "o13", "o14"])
    second = itr.Stage(treatment="a2", control=-1, features=["o21", "o22"], eligible="again")
    yield "ADHD", staged(read("adhd.csv").assign(again=lambda rows: rows.r == 0), "y", first, second)
    sys.argv[1:] = [str(DATA / "ctn0094")]
    with contextlib.redirect_stdout(None):
        example = runpy.run_path(str(ROOT / "examples" / "ctn0030.py"))
    yield "CTN-0030", example["study"]


def real():
    for name, study in real_studies():
        controls = [stage.control for stage in study.spec.decisions]
        rules = {"control": controls if controls[1:] else controls[0]}
        found = alarms(lambda study=study, rules=rules: itr.evaluate(study, rules=rules, tracking=False))
        yield {"data": name, "design": study.spec.design, "trials": 1} | {
            guard: found.count(guard) for guard in GUARDS
        }


if __name__ == "__main__":
    publish("guards", [*(real() if DATA.is_dir() else ()), *Parallel(-1)(map(delayed(simulated), DESIGNS))])
