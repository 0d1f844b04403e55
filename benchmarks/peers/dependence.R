# The answers of lme4, lmerTest and nlme for benchmarks/dependence_agreement.py, which writes the cases and calls this.
suppressMessages({library(lmerTest); library(jsonlite)})
arguments <- commandArgs(TRUE)
cases <- fromJSON(file.path(arguments[1], "cases.json"), simplifyVector = FALSE)
quietly <- function(work) suppressMessages(suppressWarnings(work))

by_lme4 <- function(case, data) {
  formula <- as.formula(case$formula)
  # A second search from where the first ended, so that the answer is lme4's optimum and not its default's.
  tight <- list(rhobeg = 0.02, rhoend = 1e-9, maxfun = 20000)
  if (case$family == "gaussian") {
    fit <- quietly(lme4::lmer(formula, data, REML = case$reml, weights = .w))
    control <- lmerControl(optimizer = "bobyqa", optCtrl = tight)
    fit <- quietly(lmer(formula, data, REML = case$reml, weights = .w, start = getME(fit, "theta"), control = control))
  } else {
    control <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-11)
    if (case$family == "negative_binomial") fit <- quietly(glmer.nb(formula, data, control = control))
    else fit <- quietly(glmer(formula, data, family = case$family, control = control))
  }
  table <- quietly(coef(summary(fit)))
  spread <- subset(as.data.frame(VarCorr(fit)), is.na(var2) & grp != "Residual")
  list(terms = rownames(table), estimate = table[, 1], std_error = table[, 2],
       df = if (case$family == "gaussian") table[, "df"] else NULL, criterion = -2 * as.numeric(logLik(fit)),
       effects = paste(sub("[.][0-9]+$", "", spread$grp), spread$var1), sd = spread$sdcor, fitted = head(fitted(fit), 3))
}

by_nlme <- function(case, data) {
  read <- function(text) if (is.null(text)) NULL else eval(parse(text = text), asNamespace("nlme"))
  fit <- nlme::lme(as.formula(case$lme$fixed), data, random = read(case$lme$random), weights = read(case$lme$weights),
                   correlation = read(case$lme$correlation), method = if (case$reml) "REML" else "ML",
                   control = nlme::lmeControl(msMaxIter = 500, maxIter = 200, msMaxEval = 2000, returnObject = TRUE))
  structure <- fit$modelStruct
  list(terms = names(nlme::fixef(fit)), estimate = nlme::fixef(fit), std_error = sqrt(diag(vcov(fit))),
       criterion = -2 * as.numeric(logLik(fit)), fitted = head(fitted(fit), 3),
       rho = if (is.null(structure$corStruct)) NULL else coef(structure$corStruct, unconstrained = FALSE))
}

lines <- vapply(cases, function(case) {
  data <- read.csv(file.path(arguments[1], paste0(case$name, ".csv")), stringsAsFactors = TRUE)
  for (name in case$factors) data[[name]] <- factor(data[[name]])
  data$.w <- if (is.null(case$weights)) 1 else data[[case$weights]]
  found <- tryCatch(if (is.null(case$lme)) by_lme4(case, data) else quietly(by_nlme(case, data)),
                    error = function(e) list(failed = substr(conditionMessage(e), 1, 60)))
  sprintf('"%s":%s', case$name, toJSON(lapply(Filter(length, found), unname), digits = I(10)))
}, "")
versions <- sprintf('"versions":"lme4 %s, lmerTest %s, nlme %s"', packageVersion("lme4"), packageVersion("lmerTest"),
                    packageVersion("nlme"))
writeLines(c("{", paste(c(versions, lines), collapse = ",\n"), "}"), arguments[2])
