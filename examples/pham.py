"""Pham's (2016) simulation and method: regress the transformed outcome, with a line and with a perceptron."""

import argparse

from pictures import true_against_estimated

import itrplatform as itr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=50_000, help="how many training units to simulate")
parser.add_argument("--picture", default="pham.png")
arguments = parser.parse_args()

panels = {}
# The paper's first row is the effect of w0 on y1, so that study ends after one stage.
for stage, effect in enumerate(["T=0: w0 on y1", "T=1: w1 on y2"]):
    training = itr.datasets.pham(arguments.rows, seed=0, stages=stage + 1)
    test = itr.datasets.pham(5_000, seed=1, stages=stage + 1)
    policies = {
        model: itr.fit(training.study(), {"name": "transformed_outcome", "model": model}, method="weighting")
        for model in ("linear", "mlp")
    }
    estimates = {model: policy.effects(test.frame, stage=stage)[1] for model, policy in policies.items()}
    panels[effect] = test.effects(stage=stage)[1], estimates

    # Real data have no true effect to plot. There, the matching loss on new units chooses the model.
    result = itr.evaluate(
        test.study(), rules=policies, metrics=["matching_loss"], method="weighting", tracking=False
    )
    for row in result.table().query("metric == 'matching_loss'").groupby("policy").tail(1).itertuples():
        print(f"{effect}, {row.policy}: matching loss {row.estimate:.3f}")

true_against_estimated(panels, arguments.picture)
