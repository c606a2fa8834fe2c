# The R peers of peers.py. Arguments: folder, runs, reference value, two bounds, prior sizes.
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
numbers <- as.numeric(arguments[-1])
ref_val <- numbers[2]
bounds <- Filter(is.finite, list(lbound = numbers[3], ubound = numbers[4]))

read_draws <- function(group, run) {
  path <- file.path(folder, paste0(group, run))
  readBin(path, "double", file.size(path) / 8, endian = "little")
}

log_density <- function(draws) {
  fit <- do.call(logspline::logspline, c(list(draws), bounds))
  log(logspline::dlogspline(ref_val, fit))
}

peers <- list(
  bayestestR = function(posterior, prior) {
    # The two samples may differ in size only as data frames.
    result <- bayestestR::bayesfactor_parameters(
      data.frame(x = posterior), data.frame(x = prior), null = ref_val, verbose = FALSE
    )
    -result$log_BF
  },
  logspline = function(posterior, prior) log_density(posterior) - log_density(prior)
)

table <- data.frame(run = seq_len(numbers[1]))
for (name in Filter(function(name) requireNamespace(name, quietly = TRUE), names(peers))) {
  for (size in numbers[-(1:4)]) {
    table[[sprintf("%s (%d)", name, size)]] <- vapply(table$run, function(run) {
      prior <- read_draws("prior", run)[seq_len(size)]
      tryCatch(
        suppressWarnings(peers[[name]](read_draws("posterior", run), prior)),
        error = function(error) NA_real_
      )
    }, numeric(1))
  }
}
write.csv(table, file.path(folder, "log_rb.csv"), row.names = FALSE)
