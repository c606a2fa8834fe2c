# Run bridgesampling on the draws that marginal.py writes. Arguments: folder, family, runs.
arguments <- commandArgs(trailingOnly = TRUE)
data <- as.matrix(read.table(file.path(arguments[1], "data")))
y <- data[, 1]

scales <- function(p) dnorm(p[1], 0, 5, TRUE) + dcauchy(p[2], 0, 5, TRUE) + log(2)
# Each family: the log posterior, and which parameters are positive.
family <- switch(arguments[2],
  binomial = list(function(p) dbinom(y, 10, p, TRUE), 1),
  bimodal = list(function(p) dnorm(p, log = TRUE) + dnorm(y, p^2, 0.6, TRUE), NULL),
  t_test = list(function(p) {
    dcauchy(p[1], 0, sqrt(0.5), TRUE) + dlnorm(p[2], 0, 3, TRUE) +
      sum(dnorm(y, p[1] * p[2], p[2], TRUE))
  }, 2),
  counts = list(function(p) sum(dpois(y, p, TRUE) - p), seq_along(y)),
  regression = list(function(p) {
    dgamma(1 / p[1], 3, 2, log = TRUE) - 2 * log(p[1]) + sum(dnorm(p[-1], 0, sqrt(p[1]), TRUE)) +
      sum(dnorm(y, data[, -1] %*% p[-1], sqrt(p[1]), TRUE))
  }, 1),
  centred = list(function(p) {
    scales(p) + sum(dnorm(p[-(1:2)], p[1], p[2], TRUE) + dnorm(y, p[-(1:2)], data[, 2], TRUE))
  }, 2),
  noncentred = list(function(p) {
    z <- p[-(1:2)]
    scales(p) + sum(dnorm(z, log = TRUE) + dnorm(y, p[1] + p[2] * z, data[, 2], TRUE))
  }, 2)
)

set.seed(1)
for (run in seq_len(as.integer(arguments[3]))) {
  path <- file.path(arguments[1], run)
  draws <- matrix(readBin(path, "double", file.size(path) / 8), nrow = 4000, byrow = TRUE)
  colnames(draws) <- paste0("p", seq_len(ncol(draws)))
  chains <- coda::mcmc.list(lapply(0:3, function(k) {
    coda::mcmc(draws[1000 * k + 1:1000, , drop = FALSE])
  }))
  lower <- setNames(replace(rep(-Inf, ncol(draws)), family[[2]], 0), colnames(draws))
  upper <- setNames(rep(if (arguments[2] == "binomial") 1 else Inf, ncol(draws)), colnames(draws))
  for (method in c("normal", "warp3")) {
    result <- bridgesampling::bridge_sampler(
      if (ncol(draws) > 1) chains else draws,
      log_posterior = function(p, data) family[[1]](unname(p)), data = NULL,
      lb = lower, ub = upper, method = method, silent = TRUE
    )
    cat(format(result$logml, digits = 12), "")
  }
  cat("\n")
}
