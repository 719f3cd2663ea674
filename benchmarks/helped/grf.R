# grf's side of the comparisons. Arguments: a CSV file, and "match", "forest" or "importance".
arguments <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(arguments[1])
x <- as.matrix(rows[, startsWith(names(rows), "x")])
if (arguments[2] == "importance") {
  forest <- grf::causal_forest(x, rows$y, rows$arm, W.hat = rows$known, num.threads = 1, seed = 1)
  cat(grf::variable_importance(forest), sep = "\n")
} else {
  given <- arguments[2] == "match"
  forest <- grf::causal_forest(
    x, rows$y, rows$arm, Y.hat = if (given) rows$mean, W.hat = if (given) rows$chance,
    num.trees = 400, num.threads = 1, seed = 1
  )
  # grf reads its effects from here, so this makes every nuisance prediction ours.
  if (given) forest$predictions <- matrix(rows$effect)
  for (target in c("all", "treated", "overlap")) cat(grf::average_treatment_effect(forest, target), "\n")
  cat(t(grf::best_linear_projection(forest, x[, 1:2])[, 1:2]), "\n")
}
