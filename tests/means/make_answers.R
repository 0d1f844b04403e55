# Writes answers.json: emmeans's answers to the questions that test_emmeans.py puts to metareg.
#   Rscript tests/means/make_answers.R
suppressMessages({library(lmerTest); library(emmeans); library(splines); library(jsonlite)})
emm_options(lmer.df = "satterthwaite", lmerTest.limit = 1e5)
# At its default tolPwrss glmer stops its inner search early, which moves the errors on cbpp by 1.3%.
tight <- glmerControl("bobyqa", tolPwrss = 1e-12)

unbalanced <- function(seed) {
  set.seed(seed)
  g <- rep(1:24, sample(2:11, 24, TRUE))
  n <- length(g)
  d <- data.frame(g = g, arm = sample(c("a", "b", "c"), 24, TRUE, c(0.5, 0.3, 0.2))[g],
                  f = sample(c("p", "q", "r", "s"), n, TRUE, 4:1), x = round(rexp(n) + 0.5, 2),
                  t = round(runif(n, 0, 6), 1), w = sample(1:4, n, TRUE))
  eta <- 0.4 * (d$arm == "b") + 0.3 * (d$f == "q") + 0.3 * log(d$x) + 0.3 * sin(d$t) + rnorm(24, sd = 0.6)[g]
  transform(d, y = round(eta + rnorm(24, sd = 0.15)[g] * t + rnorm(n, sd = 0.6), 2), k = rbinom(n, w, plogis(eta)),
            c = rpois(n, w * exp(eta)), m = rnbinom(n, size = 3, mu = 3 * exp(eta)))
}
made <- lapply(c(u1 = 1, u2 = 2, u3 = 3), unbalanced)
made$gap <- subset(made$u1, !(arm == "a" & f == "p"))
real <- list(cake = transform(lme4::cake, temperature = as.numeric(as.character(temperature))),
             Oats = as.data.frame(nlme::Oats), cbpp = transform(lme4::cbpp, period = as.integer(period)),
             Orthodont = transform(as.data.frame(nlme::Orthodont), Sex = as.character(Sex)),
             epil = transform(MASS::epil, trt = as.character(trt)))

ask <- function(term = NULL, by = NULL, at = NULL, trend = NULL, kind = "pairwise", adjust = NULL, type = "score") {
  Filter(Negate(is.null), as.list(environment()))
}
case <- function(data, formula, ..., family = "gaussian", weights = NULL) {
  list(data = data, formula = formula, family = family, weights = weights, questions = list(...))
}
cases <- list(
  cake = case("cake", "angle ~ recipe * factor(temperature) + (1 | recipe:replicate)",
    ask("recipe"), ask("temperature", kind = "consecutive"), ask("recipe", "temperature", kind = "control"),
    ask("temperature", kind = list(linear = c(-5, -3, -1, 1, 3, 5), ends = c(1, 0, 0, 0, 0, -1)))),
  Oats = case("Oats", "yield ~ factor(nitro) * Variety + (1 | Block/Variety)",
    ask("Variety"), ask("nitro", kind = "control"), ask("Variety", "nitro"), ask("nitro", "Variety", adjust = "holm")),
  Oats_trend = case("Oats", "yield ~ nitro + Variety + (1 | Block/Variety)", ask("Variety"), ask(trend = "nitro")),
  Orthodont = case("Orthodont", "distance ~ age * Sex + (age | Subject)",
    ask("Sex"), ask("Sex", "age", list(age = c(8, 11, 14))), ask(trend = "age", by = "Sex"),
    ask(c("Sex", "age"), at = list(age = c(8, 14)))),
  cbpp = case("cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", family = "binomial",
    ask("period"), ask("period", kind = "control", type = "link"), ask("period", adjust = "sidak")),
  epil = case("epil", "y ~ lbase * trt + lage + V4 + (1 | subject)", family = "poisson",
    ask("trt"), ask("trt", "lbase", list(lbase = c(-1, 1))), ask(trend = "lbase", by = "trt")),
  gap = case("gap", "y ~ arm * f + x + (1 | g)", ask("arm"), ask("f", "arm"), ask("arm", at = list(f = c("q", "r"))))
)
for (u in c("u1", "u2", "u3")) {
  cases[[paste(u, "slopes")]] <- case(u, "y ~ arm * t + f + log(x) + (t | g)", weights = "w",
    ask("arm"), ask("f", adjust = "fdr"), ask("arm", "t", list(t = c(1, 5)), kind = "control"),
    ask(trend = "t", by = "arm"), ask(trend = "x", by = "x", at = list(x = c(1, 2, 3)), kind = "consecutive"))
  cases[[paste(u, "curves")]] <- case(u, "y ~ arm + bs(t, df = 4) + f * poly(x, 2) + (1 | g)",
    ask("t", at = list(t = c(1, 2, 4)), adjust = "bonferroni"), ask("f"), ask(trend = "x", by = "f"), ask(trend = "t"))
  cases[[paste(u, "shares")]] <- case(u, "cbind(k, w - k) ~ arm + f + scale(x) + (1 | g)", family = "binomial",
    ask("arm"), ask("f", "arm", kind = "control"))
  cases[[paste(u, "rates")]] <- case(u, "c ~ arm + f + offset(log(w)) + (1 | g)", family = "poisson",
    ask("arm"), ask("f", at = list(w = 1)))
}
cases$overdispersed <- case("u1", "m ~ arm + f + (1 | g)", family = "negative_binomial", ask("arm"), ask("f"))

figures <- function(grid, ...) {
  s <- as.data.frame(summary(grid, infer = TRUE, ...))
  at <- match("SE", names(s))
  list(estimate = s[[at - 1]], std_error = s$SE, df = s$df, lower = s[[at + 2]], upper = s[[at + 3]], p_value = s$p.value)
}
for (name in names(cases)) {
  one <- cases[[name]]
  d <- c(real, made)[[one$data]]
  d$prior <- if (is.null(one$weights)) 1 else d[[one$weights]]
  f <- as.formula(one$formula)
  fit <- if (one$family == "gaussian") lmer(f, d, weights = prior, control = lmerControl(optimizer = "bobyqa")) else
    if (one$family == "negative_binomial") glmer.nb(f, d) else glmer(f, d, one$family, tight)
  cases[[name]]$questions <- lapply(one$questions, function(q) {
    type <- if (q$type == "score" && is.null(q$trend)) "response" else "link"
    at <- if (is.null(q$at)) list() else q$at
    grid <- suppressMessages(if (is.null(q$trend)) emmeans(fit, q$term, by = q$by, at = at) else
      emtrends(fit, if (is.null(q$by)) "1" else q$by, var = q$trend, at = at, delta.var = 1e-6))
    q$estimates <- figures(grid, type = type)[1:5]
    if (nrow(grid@grid) > 1) {
      method <- if (is.list(q$kind)) q$kind else c(pairwise = "pairwise", control = "trt.vs.ctrl", consecutive = "consec")[[q$kind]]
      # emmeans's default for a control only approximates Dunnett's distribution; "mvt" integrates it.
      adjust <- if (!is.null(q$adjust)) q$adjust else if (is.list(q$kind)) "none" else if (q$kind == "pairwise") "tukey" else "mvt"
      q$contrasts <- figures(contrast(grid, method), type = type, adjust = adjust)
    }
    q
  })
}
versions <- sapply(c("emmeans", "lme4", "lmerTest"), function(p) as.character(packageVersion(p)))
write_json(list(versions = as.list(versions), made = made[1:3], cases = cases), "tests/means/answers.json",
           auto_unbox = TRUE, digits = I(7), dataframe = "columns", null = "null", na = "string")
