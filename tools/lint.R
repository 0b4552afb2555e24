# Lints all the R code under the working directory, for tools/lint. The argument is a staged copy of the package.

# lintr looks for the functions of other files in the package's namespace, and then on the search path.
source("tools/load.R")
invisible(load_r_code(commandArgs(trailingOnly = TRUE)))
library(testthat)
helpers <- attach(NULL, name = "helpers")
for (file in c(list.files("tests/testthat", "^(helper|setup).*[.]R$", full.names = TRUE), "tools/bench/timing.R")) {
  # Running a helper could call the compiled code, so only its names are defined.
  for (call in parse(file)) {
    if (is.call(call) && identical(call[[1]], quote(`<-`)) && is.name(call[[2]])) {
      assign(as.character(call[[2]]), function(...) NULL, envir = helpers)
    }
  }
}

lints <- lintr::lint_dir()
print(lints)
quit(status = length(lints) > 0)
