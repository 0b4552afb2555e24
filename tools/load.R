# Loads the package's R code alone, which spares roxygen2 and lintr a build of the Rust code for their R.
# `path` is a staged copy, which this changes.
load_r_code <- function(path) {
  unlink(file.path(path, "src", c("rust", "ggmlrs.so")))
  # The load hooks may call the compiled code, so they are renamed.
  for (file in list.files(file.path(path, "R"), "[.]R$", full.names = TRUE)) {
    writeLines(sub("^[.]on(Load|Attach) <-", ".no\\1 <-", readLines(file)), file)
  }
  withCallingHandlers(
    pkgload::load_all(path, compile = FALSE, helpers = FALSE, attach_testthat = FALSE, quiet = TRUE)$env,
    warning = function(condition) if (grepl("DLL", conditionMessage(condition))) invokeRestart("muffleWarning")
  )
}
