library(testthat)
library(ggmlrs)

# tools/check names files to leave out. The default pattern matches none.
test_check("ggmlrs", filter = Sys.getenv("GGMLRS_TESTS_LEFT_OUT", "^$"), invert = TRUE)
