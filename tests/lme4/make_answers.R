# Writes answers.json: R's side of each row of the table in vignettes/from-glmnet-and-lme4.md.
#   Rscript tests/lme4/make_answers.R
suppressMessages({library(lmerTest); library(jsonlite)})
tight <- glmerControl("bobyqa", tolPwrss = 1e-12)
o <- transform(as.data.frame(nlme::Orthodont), Sex = as.character(Sex), Subject = as.character(Subject))
o$w <- 1 + seq_len(nrow(o)) %% 3
m <- lmer(distance ~ age * Sex + (age | Subject), o, control = lmerControl("bobyqa"))
level <- lmer(distance ~ age + (1 | Subject), o)
both <- update(level, . ~ . + Sex)
tests <- function(a) list(term = rownames(a), statistic = a[["F value"]], df = a$DenDF, p_value = a[["Pr(>F)"]])
basics <- function(m) list(fixef = unname(fixef(m)), vcov = unname(as.matrix(vcov(m))), loglik = c(logLik(m)), aic = AIC(m), bic = BIC(m))
ml_limits <- confint(level, "theta_", quiet = TRUE)
cb <- glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial, tight)
nb <- glmer.nb(y ~ lbase + trt + (1 | subject), MASS::epil)
cake$temperature <- ordered(cake$temperature)
cake$batch <- paste(cake$recipe, cake$replicate)
# Unbalanced, with a factor that is coded in full and a curve that is crossed with a factor.
set.seed(1)
u <- data.frame(g = rep(1:20, 9), a = sample(c("a", "b", "c"), 180, TRUE, 3:1), b = sample(c("p", "q"), 180, TRUE, 2:1),
                x = round(rnorm(180, 1), 2))
u$y <- round(u$x * (u$a == "b") + rnorm(20)[u$g] + rnorm(180), 2)
third <- c("y ~ a * b * x + (1 | g)", "y ~ a * poly(x, 2) + b + (1 | g)")
# Where b is only nested in a, lmerTest's test of a depends on the coding, so the check is emmeans's.
within <- emmeans::joint_tests(lmer(y ~ a + a:b + x + (1 | g), u), lmer.df = "satterthwaite")

# Nakagawa's R² by its definition, with the logistic distribution's variance for a binomial fit.
r2 <- function(m, residual) {
  Z <- getME(m, "mmList")[[1]]
  parts <- c(var(c(getME(m, "X") %*% fixef(m))), mean(rowSums(Z %*% VarCorr(m)[[1]] * Z)), residual)
  cumsum(parts)[1:2] / sum(parts)
}
boot <- confint(lmer(Reaction ~ Days + (1 | Subject), sleepstudy), method = "boot", nsim = 1000, quiet = TRUE)
write_json(list(
  boot = unname(boot),
  versions = sapply(c("lme4", "lmerTest", "car"), function(p) as.character(packageVersion(p)), simplify = FALSE),
  lmer = c(basics(m), list(
    summary = unname(coef(summary(m))), coef = unname(as.matrix(coef(m)$Subject[, 1:2])),
    ranef = unname(as.matrix(ranef(m)$Subject)), ranef_sd = as.data.frame(ranef(m))$condsd,
    varcorr = unname(VarCorr(m)$Subject[, ]), sigma = sigma(m), common = unname(predict(m, re.form = NA)),
    fitted = unname(fitted(m)), residuals = unname(residuals(m)), r2 = r2(m, sigma(m)^2),
    car = car::Anova(m)$Chisq, type2 = tests(anova(m, type = 2)), type3 = tests(anova(m)))),
  ml = basics(update(m, REML = FALSE)),
  weighted = c(basics(w <- update(level, weights = w)), list(pearson = unname(residuals(w, "pearson")))),
  nested = as.list(suppressMessages(anova(m, level, both))[, c("npar", "AIC", "Chisq", "Df", "Pr(>Chisq)")]),
  level = list(limits = unname(ml_limits), ranova = ranova(level)$LRT[2], ranova_p = ranova(level)[["Pr(>Chisq)"]][2]),
  cbpp = c(basics(cb), list(
    response = unname(residuals(cb, "response")), pearson = unname(residuals(cb, "pearson")), deviance = unname(residuals(cb)),
    dispersion = sum(residuals(cb, "pearson")^2) / df.residual(cb), r2 = r2(cb, pi^2 / 3))),
  epil = c(basics(nb), list(theta = getME(nb, "glmer.nb.theta"), deviance = unname(residuals(nb)))),
  ordered = unname(fixef(lmer(angle ~ temperature + (1 | batch), cake))),
  within = within$F.ratio[within[["model term"]] == "a"],
  unbalanced = u, third = sapply(third, function(f) tests(anova(lmer(as.formula(f), u))), simplify = FALSE)
), "tests/lme4/answers.json", auto_unbox = TRUE, digits = I(7), dataframe = "columns", na = "null")
