# Writes the tests' functions as ONNX files, each in a folder with our values for it, as cases.py would.
# Usage: Rscript export-cases.R ROOT FOLDER    ROOT is the checkout.

arguments <- commandArgs(TRUE)
library(ggmlrs)
library(testthat)
setwd(arguments[1])
helpers <- new.env(parent = asNamespace("ggmlrs"))
invisible(source_test_helpers("tests/testthat", helpers))
cases <- helpers$export_cases()

for (name in names(cases)) {
  folder <- file.path(arguments[2], name)
  dir.create(folder, recursive = TRUE)
  exported <- helpers$exported_case(cases[[name]], file.path(folder, "model.onnx"))
  if (inherits(exported, "error")) {
    # Of R's everyday functions, ONNX lacks many.
    if (!startsWith(name, "everyday")) stop(exported)
    unlink(folder, recursive = TRUE)
    next
  }
  values <- unname(c(exported$inputs, exported$outputs))
  writeBin(as.double(unlist(values)), file.path(folder, "values.bin"))
  shapes <- lapply(values, function(x) if (is.null(dim(x))) length(x) else dim(x))
  jsonlite::write_json(list(names = names(exported$inputs), shapes = shapes), file.path(folder, "case.json"))
}
