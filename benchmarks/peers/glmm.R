# Times lmer (by ML), glmer or glmmTMB for speed_glmm.py: Rscript glmm.R SOLVER CSV FAMILY FORMULA.
# It prints the seconds and the log-likelihood.
given <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(if (given[1] == "glmmTMB") "glmmTMB" else "lme4", character.only = TRUE))
data <- read.csv(given[2])
data$g <- factor(data$g)
family <- sub("negative_binomial", "nbinom2", given[3])
formula <- as.formula(given[4])
work <- switch(given[1],
  lmer = function() lmer(formula, data, REML = FALSE),
  glmer = function() glmer(formula, data, family = family),
  glmmTMB = function() glmmTMB(formula, data, family = family))
times <- c()
while (length(times) < 3 && sum(times) < 3) {
  used <- system.time(fit <- work())
  times <- c(times, used[["user.self"]] + used[["sys.self"]])
}
cat(min(times), format(as.numeric(logLik(fit)), digits = 12), "\n")
