# Two yearly decisions about simulated pupils. Make the data, then run:
#   python -c "import itrplatform as itr; itr.datasets.honours().frame.to_csv('honours.csv', index=False)"
#   itr run examples/honours.yaml --data honours.csv
name: Honours classes (simulated)
data: honours.csv
id: pupil
design: observational
stages:
  - treatment: class_1
    control: regular
    features: [entry_score, attendance, low_income, parent_degree]
  - treatment: class_2
    control: regular
    features: [score_1] # what became known since; the earlier features and class_1 carry over
outcome: score_2

learners: [auto]
regime: both # dynamic and static, side by side
propensity: logistic
