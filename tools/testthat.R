# Tests the installed package, for tools/test, which starts this several times at once.
# Arguments: the package's folder, a folder that the processes share, and a pattern for the names of the test files.
#
# A process claims a test file by making a folder of that name in the shared one, which only one process can do. When
# the file has run, it writes its reports there, and the counts of passes, failures and skips. So a claim without counts
# marks a crash.

# The slowest files come first, so that the processes finish together.
names_to_run <- function(root, pattern) {
  names <- sub("^test-(.*)[.]R$", "\\1", list.files(file.path(root, "tests", "testthat"), "^test-.*[.]R$"))
  slowest <- read.dcf(file.path(root, "DESCRIPTION"), "Config/testthat/start-first")
  grep(pattern, union(intersect(strsplit(slowest, ",\\s*")[[1]], names), names), value = TRUE)
}

# Unlike the value of test_file(), this reporter also sees a skip of a whole file.
results_of <- function(root, name) {
  recorder <- testthat::SilentReporter$new()
  path <- file.path(root, "tests", "testthat", paste0("test-", name, ".R"))
  testthat::test_file(path, reporter = recorder, package = "ggmlrs", load_package = "installed")
  recorder$expectations()
}

kind_of <- function(result) sub("^expectation_", "", grep("^expectation_", class(result), value = TRUE)[1])

report_of <- function(result) {
  place <- if (!is.null(result$srcref)) sprintf(" (%s:%d)", utils::getSrcFilename(result$srcref), result$srcref[1])
  paste0("-- ", kind_of(result), ": ", result$test, place, "\n", paste(format(result), collapse = "\n"), "\n")
}

cpu_seconds <- function() sum(summary(proc.time())[1:2])

run_unclaimed <- function(root, claims, pattern) {
  for (name in names_to_run(root, pattern)) {
    if (!dir.create(file.path(claims, name), showWarnings = FALSE)) next
    start <- cpu_seconds()
    results <- results_of(root, name)
    kinds <- vapply(results, kind_of, "")
    counts <- c(sum(kinds == "success"), sum(kinds %in% c("failure", "error")), sum(kinds == "skip"))
    others <- if (any(kinds != "success")) paste(",", sum(kinds != "success"), "NOT OK") else ""
    writeLines(sprintf("%-24s %6d ok %6.1f s of CPU%s", name, counts[1], cpu_seconds() - start, others))
    writeLines(vapply(results[kinds != "success"], report_of, ""), file.path(claims, name, "reports"))
    writeLines(paste(counts, collapse = " "), file.path(claims, name, "counts"))
  }
}

# testthat adds these to the environment for each test, which may move all of it. Mesa 22 reads it on a thread of
# its own after it has compiled a shader, and crashes if it moves meanwhile. A change of value moves nothing.
Sys.setenv(
  R_TESTS = "", TESTTHAT = "true", TESTTHAT_PKG = "ggmlrs", RSTUDIO_CONSOLE_WIDTH = "80", LANGUAGE = "en",
  LC_COLLATE = "C"
)
do.call(run_unclaimed, as.list(commandArgs(trailingOnly = TRUE)))
