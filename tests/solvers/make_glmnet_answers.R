# Writes glmnet_answers.json, which test_glmnet.py reads: Rscript make_glmnet_answers.R
suppressMessages(library(glmnet))
set.seed(1)
X <- matrix(round(rnorm(40 * 6), 2), 40)
eta <- X[, 1] - X[, 2] / 2
responses <- list(gaussian = round(3 * eta + rnorm(40), 2), binomial = rbinom(40, 1, plogis(eta)), poisson = rpois(40, exp(eta)))
factor <- c(1, 2, 0.5, 1, 3, 1.5)
fits <- lapply(names(responses), function(family) {
  fit <- glmnet(X, responses[[family]], family, alpha = 0.6, lambda = 0.05, penalty.factor = factor, standardize = FALSE, thresh = 1e-20)
  list(y = responses[[family]], coef = as.vector(coef(fit)))
})
answers <- list(X = X, factor = factor, alpha = 0.6, lambda = 0.05, fits = setNames(fits, names(responses)))
jsonlite::write_json(answers, "glmnet_answers.json", digits = 12, auto_unbox = TRUE)
