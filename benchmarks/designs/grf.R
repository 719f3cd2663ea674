# grf at its defaults. Arguments: a folder with train.csv and test.csv, and a horizon or "spend".
# Prints the processor seconds of the fits, and then the predictions.
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) read.csv(file.path(arguments[1], name))
rows <- read("train.csv")
new <- as.matrix(read("test.csv"))
x <- as.matrix(rows[, colnames(new)])
invisible(loadNamespace("grf"))
time <- system.time(
  forests <- if (arguments[2] == "spend") {
    lapply(list(rows$y, rows$spent), function(y) {
      grf::causal_forest(x, y, rows$arm, W.hat = 0.5, num.threads = 1, seed = 1)
    })
  } else {
    list(grf::causal_survival_forest(
      x, rows$y, rows$arm, rows$event, W.hat = 0.5, horizon = as.numeric(arguments[2]), num.threads = 1, seed = 1
    ))
  }
)
predictions <- lapply(forests, function(forest) predict(forest, new, num.threads = 1)$predictions)
cat(time[["user.self"]] + time[["sys.self"]], unlist(predictions), sep = "\n")
