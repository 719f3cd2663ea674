# Tennessee's Project STAR: which pupils write better after a small class?
# The data are the `star` extract of the R package evalITR, saved as CSV:
#   itr run examples/star.yaml --data star.csv
name: STAR writing
data: star.csv
design: randomized
treatment: treatment
control: 0
outcome: g3tlangss
features: [gender, race, birthmonth, birthyear, SCHLURBN, GRDRANGE, GKENRMNT, GKFRLNCH, GKBUSED, GKWHITE]

learners:
  - auto
  - {name: transformed_outcome, model: lasso}
  - {name: transformed_outcome, model: random_forest}
budgets: [0.2]
folds: 5
seed: 0
