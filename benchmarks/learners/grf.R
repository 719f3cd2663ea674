# Fits grf's causal forest at its defaults. Arguments: a folder of CSV files, a seed, the known propensity or NA.
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) as.matrix(read.csv(file.path(arguments[1], name), header = FALSE))
train <- read("train.csv")
known <- if (arguments[3] == "NA") NULL else as.numeric(arguments[3])
invisible(loadNamespace("grf"))
time <- system.time(
  forest <- grf::causal_forest(
    train[, -(1:2)], Y = train[, 1], W = train[, 2], W.hat = known, num.threads = 1, seed = as.integer(arguments[2])
  )
)
effects <- predict(forest, read("test.csv"), num.threads = 1)$predictions
cat(time[["user.self"]] + time[["sys.self"]], effects, sep = "\n")
