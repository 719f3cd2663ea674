# ACTG 175: which of four HIV treatments gives whom the highest CD4 count at 20 weeks?
# The data are `ACTG175` of the R package speff2trial, saved as CSV:
#   itr run examples/actg175.yaml --data actg175.csv
name: ACTG 175
data: actg175.csv
design: randomized
treatment: arms    # 0 zidovudine, 1 with didanosine, 2 with zalcitabine, 3 didanosine alone
control: 0
outcome: cd420
features: [age, wtkg, hemo, homo, drugs, karnof, oprior, z30, preanti, race, gender, str2, symptom, cd40, cd80]
strata: strat
id: pidnum
