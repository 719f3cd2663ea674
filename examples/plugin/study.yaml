# Uses all four of the plugin's components. README.md says how to make the data.
name: Example plugin (simulated data)
data: trial.feather
design: observational
treatment: treated
control: 0
outcome: y
features: [x1, x2, x3, x4, x5]

learners:
  - {name: segments, count: 4}
propensity: cells
outcome_model: linear
metrics: [gain_per_treated]
budgets: [0.2]
