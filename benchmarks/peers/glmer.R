# Fits each job of glmer_cases.py with glmer or glmer.nb at their defaults: Rscript glmer.R JOBS ANSWERS.
suppressMessages({library(lme4); library(jsonlite)})
paths <- commandArgs(trailingOnly = TRUE)

answer <- function(job) {
  data <- read.csv(job$file, stringsAsFactors = TRUE)
  formula <- as.formula(job$formula)
  warned <- FALSE
  withCallingHandlers({
    fit <- if (job$family == "negative_binomial") glmer.nb(formula, data = data, weights = prior)
           else glmer(formula, data = data, family = job$family, weights = prior)
    errors <- sqrt(diag(as.matrix(vcov(fit))))
  }, warning = function(w) { warned <<- TRUE; invokeRestart("muffleWarning") },
     message = function(m) invokeRestart("muffleMessage"))
  list(coef = as.list(fixef(fit)), std_error = as.list(setNames(errors, names(fixef(fit)))),
       sd = I(unname(unlist(lapply(VarCorr(fit), attr, "stddev")))), loglik = as.numeric(logLik(fit)),
       theta = if (job$family == "negative_binomial") getME(fit, "glmer.nb.theta") else NA,
       singular = isSingular(fit), warned = warned)
}

jobs <- read_json(paths[1])
lines <- sapply(names(jobs), function(name) {
  found <- tryCatch(answer(jobs[[name]]), error = function(e) list(error = conditionMessage(e)))
  sprintf('"%s": %s', name, toJSON(found, auto_unbox = TRUE, digits = I(8), na = "null"))
})
writeLines(c("{", sprintf('"lme4": "%s",', packageVersion("lme4")), paste(lines, collapse = ",\n"), "}"), paths[2])
