"""CTN-0030, a real two-phase trial of buprenorphine with standard (SMM) or enhanced (EMM) management.

Patients were randomized, and those who relapsed and returned were randomized again. Weiss et al. (2011) found
no difference between the arms in either phase. The tables are those of the R package public.ctn0094data
(Balise, Odom and Calderon; NIDA Clinical Trials Network), written as CSV files.

They hold no outcome, so this derives one, which is not the trial's own. `clean_fortnights` counts, of the six
fortnights after the patient's last randomization, those with a urine sample and none positive for an opioid
or methadone. A fortnight with no sample is not clean: the outcome is abstinence that was confirmed, and so
is known for everyone. Samples that failed the temperature check count as positive.
"""

import argparse
from pathlib import Path

import pandas as pd

import itrplatform as itr

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path, help="the folder of tables")
parser.add_argument("--learner", default="auto")
arguments = parser.parse_args()


def read(name):
    return pd.read_csv(arguments.folder / f"{name}.csv")


randomized = read("randomization").merge(read("everybody").query("project == 30")[["who"]])
randomized["treatment"] = randomized.treatment.str.removeprefix("Outpatient BUP + ")
patients = itr.to_wide(randomized, id="who", period="which", varying=["treatment", "when"]).set_index("who")
patients["second_phase"] = patients.treatment_2.notna()

samples = read("uds_temp").join(patients[["when_1", "when_2"]], on="who", how="inner")
opioids = read("uds").query("what in ['Opioid', 'Methadone']").set_index(["who", "when"]).index
samples["positive"] = samples.set_index(["who", "when"]).index.isin(opioids) | (samples.was_temp_ok == 0)
samples["fortnight"] = (samples.when - samples.when_2.fillna(samples.when_1) - 1) // 14
clean = ~samples.query("0 <= fortnight < 6").groupby(["who", "fortnight"]).positive.any()
patients["clean_fortnights"] = clean.groupby("who").sum().reindex(patients.index, fill_value=0)

# Known at the second randomization.
patients["days_in_phase_1"] = patients.when_2 - patients.when_1
patients["positive_in_phase_1"] = samples.query("when_1 < when < when_2").groupby("who").positive.mean()

# Known at the first. A few pain records were made after it.
pain = read("pain").join(patients.when_1, on="who").query("not when > when_1")
heroin = read("rbs").query("what == 'heroin'").rename(columns={"did_use": "used_heroin"})
baseline = [
    (read("demographics"), ["age", "is_male", "job", "education"]),
    (read("psychiatric"), ["has_major_dep"]),
    (read("asi"), ["used_iv"]),
    (heroin, ["used_heroin"]),
    (pain, ["pain"]),
]
for table, names in baseline:
    patients = patients.join(table.set_index("who")[names])

study = itr.Study(
    patients.reset_index(),
    name="CTN-0030",
    id="who",
    design="randomized",
    stages=[
        itr.Stage(
            treatment="treatment_1", control="SMM", features=[name for _, names in baseline for name in names]
        ),
        itr.Stage(
            treatment="treatment_2",
            control="SMM",
            features=["days_in_phase_1", "positive_in_phase_1"],
            eligible="second_phase",
        ),
    ],
    outcome="clean_fortnights",
)
print(itr.run(study, [arguments.learner], regime="both", tracking=False))
print("\nEnhanced against standard management throughout:")
print(itr.regime_effect(study, ["EMM", "EMM"], ["SMM", "SMM"], model="lasso"))
