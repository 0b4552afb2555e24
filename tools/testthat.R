# Tests the installed package, for tools/test.
# Arguments: the tests' folder, a file for the counts of passes, failures and skips, and an optional filter.

arguments <- commandArgs(trailingOnly = TRUE)

# Unlike the value of test_dir(), this reporter also sees a skip of a whole file.
recorder <- testthat::SilentReporter$new()
testthat::test_dir(
  arguments[1],
  filter = if (length(arguments) > 2) arguments[3],
  reporter = testthat::MultiReporter$new(list(testthat::SummaryReporter$new(show_praise = FALSE), recorder)),
  package = "ggmlrs",
  load_package = "installed",
  stop_on_failure = FALSE
)

count <- function(...) sum(vapply(recorder$expectations(), inherits, logical(1), paste0("expectation_", c(...))))
writeLines(paste(count("success"), count("failure", "error"), count("skip")), arguments[2])
