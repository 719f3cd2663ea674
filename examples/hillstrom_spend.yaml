# Kevin Hillstrom's MineThatData e-mail test: which e-mail, if any, pays for itself?
# The margin and the costs are made up for the example.
#   itr run examples/hillstrom_spend.yaml --data hillstrom.csv.gz
name: Hillstrom spend
data: hillstrom.csv.gz
design: randomized
treatment: segment
control: No E-Mail
outcome: spend
features: [recency, history, mens, womens, zip_code, newbie, channel]
value: 0.4    # the margin on a dollar spent
costs: {Mens E-Mail: 0.10, Womens E-Mail: 0.08}

budgets: [{spend: 2000}]
