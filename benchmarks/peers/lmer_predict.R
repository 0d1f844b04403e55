# lmer's mean squared error on the test rows of each split, for predict_mixed.py.
suppressMessages(library(lme4))
all <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
model <- reformulate(c(setdiff(names(all), c("y", "task", "train", "split")), "(1 | task)"), "y")
for (data in split(all, all$split)) {
  train <- data$train == "True"
  fit <- suppressMessages(lmer(model, data[train, ]))
  cat(format(mean((predict(fit, data[!train, ]) - data$y[!train])^2), digits = 8), "\n")
}
