# lmer's and lmerTest's answers for benchmarks/mixed_lmer.py, which writes the cases and calls this.
suppressMessages({library(lmerTest); library(jsonlite)})
arguments <- commandArgs(TRUE)
cases <- fromJSON(file.path(arguments[1], "cases.json"), simplifyVector = FALSE)

answer <- function(case) {
  data <- read.csv(file.path(arguments[1], paste0(case$name, ".csv")), stringsAsFactors = TRUE)
  data$.w <- if (is.null(case$weights)) 1 else data[[case$weights]]
  warned <- character()
  withCallingHandlers({
    fit <- lmer(as.formula(case$formula), data, REML = case$reml, weights = .w)
    table <- coef(summary(fit))
  }, warning = function(w) {
    warned <<- c(warned, substr(conditionMessage(w), 1, 40))
    invokeRestart("muffleWarning")
  }, message = function(m) invokeRestart("muffleMessage"))
  spread <- unlist(lapply(unname(VarCorr(fit)), attr, "stddev"))
  found <- list(terms = rownames(table), estimate = table[, 1], std_error = table[, 2], df = table[, "df"],
                sd = spread, sigma = sigma(fit), criterion = -2 * as.numeric(logLik(fit)), aic = AIC(fit),
                bic = BIC(fit), warned = warned)
  if (case$real) {
    tests <- anova(fit, type = 2)
    found <- c(found, list(tested = rownames(tests), f = tests$`F value`, f_df = tests$DenDF,
                           first_task = unlist(coef(fit)[[1]][1, ]), fitted = head(fitted(fit), 3)))
    ml <- update(fit, data = data, REML = FALSE)
    limits <- suppressMessages(suppressWarnings(confint(ml, parm = "theta_", oldNames = FALSE)))
    limits <- limits[startsWith(rownames(limits), "sd_"), , drop = FALSE]
    found <- c(found, list(ml_lower = limits[, 1], ml_upper = limits[, 2]))
  }
  # Where the default search is short of the optimum, a second one with a tight tolerance says what it should be.
  tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhobeg = 0.02, rhoend = 1e-10, maxfun = 20000))
  again <- suppressMessages(suppressWarnings(update(fit, data = data, control = tight, start = getME(fit, "theta"))))
  table <- coef(summary(again))
  c(found, list(tight_criterion = -2 * as.numeric(logLik(again)), tight_std_error = table[, 2],
                tight_df = table[, "df"], tight_sd = unlist(lapply(unname(VarCorr(again)), attr, "stddev"))))
}

lines <- vapply(cases, function(case) {
  found <- tryCatch(answer(case), error = function(e) list(failed = substr(conditionMessage(e), 1, 60)))
  sprintf('"%s":%s', case$name, toJSON(lapply(found, unname), digits = I(9)))
}, "")
versions <- sprintf('"versions":"lme4 %s, lmerTest %s"', packageVersion("lme4"), packageVersion("lmerTest"))
writeLines(c("{", paste(c(versions, lines), collapse = ",\n"), "}"), arguments[2])
