# Kevin Hillstrom's MineThatData e-mail test: whom does one e-mail bring to the site?
#   itr run examples/hillstrom.yaml --data hillstrom.csv.gz
name: Hillstrom visits
data: hillstrom.csv.gz
design: randomized
treatment: segment
control: No E-Mail
arms: [Womens E-Mail]
outcome: visit
features: [recency, history, mens, womens, zip_code, newbie, channel]

learners:
  - auto
  - {name: transformed_outcome, model: linear}
  - {name: transformed_outcome, model: lightgbm}
budgets: [0.2]
folds: 5
seed: 0
