# glmmTMB's answers on the rows that test_gamma.py makes. From the root:
#   python tests/results/test_gamma.py | Rscript tests/results/make_gamma_answers.R > tests/results/gamma_answers.json
suppressMessages(library(glmmTMB))
rows <- read.csv(file("stdin"))
formulas <- c("y ~ x1 + x2", "y ~ x1 + x2 + (1 | g)", "y ~ x1 + x2 + offset(log(w)) + (x1 | g)", "y ~ x1 + (1 | g) + (1 | h)")
answers <- lapply(formulas, function(formula) {
  fit <- glmmTMB(as.formula(formula), rows, family = Gamma(link = "log"))
  table <- coef(summary(fit))$cond
  list(coef = table[, 1], errors = table[, 2], loglik = as.numeric(logLik(fit)), shape = 1 / sigma(fit)^2,
       sd = I(as.numeric(unlist(lapply(VarCorr(fit)$cond, attr, "stddev")))))
})
names(answers) <- formulas
cat(jsonlite::toJSON(c(list(version = as.character(packageVersion("glmmTMB"))), answers), auto_unbox = TRUE, digits = 9, pretty = TRUE), "\n")
