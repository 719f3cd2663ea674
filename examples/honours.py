"""Who should take the honours class, in each of two years? Simulated pupils, confounded in both years."""

import argparse

from pictures import true_against_estimated

import itrplatform as itr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=20_000, help="how many pupils to simulate")
parser.add_argument("--picture", default="honours.png")
arguments = parser.parse_args()

school, new = itr.datasets.honours(arguments.rows, seed=0), itr.datasets.honours(5_000, seed=1)
learners = [{"name": "dr", "model": model, "label": model} for model in ("linear", "mlp")]
result = itr.run(school.study(), learners, regime="both", propensity="logistic", tracking=False)
print(result)

reacting = result.compare("mlp", "mlp_static")
interval = f"[{reacting.ci_low:.2f}, {reacting.ci_high:.2f}]"
print(f"\nReacting to the first score gains {reacting.estimate:.2f} {interval}.")
print(f"The best regime's true value is {school.best_value():.2f}.")
for name, policy in result.policies.items():
    print(f"The true value of {name!r} is {school.value(policy):.2f}.")

panels = {
    effect: (
        new.effects(stage=stage).honours,
        {model: result.policy(model).effects(new.frame, stage=stage).honours for model in ("linear", "mlp")},
    )
    for stage, effect in enumerate(["Honours in year 1, then the best class", "Honours in year 2"])
}
true_against_estimated(panels, arguments.picture)
