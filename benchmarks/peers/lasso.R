# Times glmnet for speed_lasso.py and speed_glm.py: Rscript lasso.R FAMILY FOLDER.
# lasso.py describes the exchange.
suppressMessages(library(glmnet))
family <- commandArgs(trailingOnly = TRUE)[1]
intercept <- family != "gaussian"
folder <- commandArgs(trailingOnly = TRUE)[2]
read <- function(name) {
  path <- file.path(folder, name)
  readBin(path, "double", file.size(path) / 8)
}
cpu <- function() sum(proc.time()[1:2])
# Never end the path early because the fit has stopped improving.
glmnet.control(fdev = 0, devmax = 1)

input <- file("stdin", "r")
cat("ready\n")
while (length(line <- readLines(input, 1))) {
  request <- as.numeric(strsplit(line, " ")[[1]])
  X <- matrix(read("X"), request[1], request[2])
  y <- read("y")
  lams <- read("lams")
  # R's clock counts whole milliseconds, so small problems are timed in bunches.
  bunch <- if (length(X) < 1e4) 10 else 1
  best <- Inf
  for (run in seq_len(ceiling(request[4] / bunch))) {
    start <- cpu()
    for (i in seq_len(bunch)) {
      fit <- suppressWarnings(glmnet(
        X, y, family, lambda = lams, standardize = FALSE, intercept = intercept, thresh = request[3], maxit = 1e8
      ))
    }
    best <- min(best, (cpu() - start) / bunch)
  }
  writeBin(as.vector(as.matrix(if (intercept) coef(fit) else fit$beta)), file.path(folder, "coef"))
  cat(best, "\n")
  flush(stdout())
}
