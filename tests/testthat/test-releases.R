# What a release offered must stay. tools/record writes two files for each: its interface, and objects that it saved.

release_files <- function(extension) Sys.glob(test_path("fixtures", "releases", paste0("*.", extension)))

# Whether every call that suited the arguments `old` means the same with `new`. The old ones keep their places and their
# defaults, and any further one has a default.
keeps_calls <- function(old, new) {
  defaults_of <- function(form) vapply(str2lang(paste("function", form, "NULL"))[[2]], deparse1, "")
  old <- defaults_of(old)
  new <- defaults_of(new)
  kept <- new[seq_along(old)]
  added <- new[seq_along(new) > length(old)]
  identical(as.character(names(kept)), as.character(names(old))) &&
    all(old == "" | old == kept) &&
    all(added != "" | names(added) == "...")
}

# A sentence for each row of the interface `released` that `current` does not keep.
broken_promises <- function(released, current) {
  labels <- paste(released$kind, released$name)
  forms <- current$form[match(labels, paste(current$kind, current$name))]
  is_kept <- function(kind, old, new) {
    !is.na(new) && (old == new || (kind %in% c("function", "S3 method") && keeps_calls(old, new)))
  }
  sentences <- paste(labels, ifelse(is.na(forms), "is gone.", paste0("was ", released$form, ", and is ", forms, ".")))
  sentences[!mapply(is_kept, released$kind, released$form, forms)]
}

test_that("each release has both of its files", {
  expect_gt(length(release_files("tsv")), 0)
  expect_identical(sub("tsv$", "rds", release_files("tsv")), release_files("rds"))
})

for (file in release_files("tsv")) {
  test_that(paste("the interface in", basename(file), "still holds"), {
    released <- utils::read.delim(file, quote = "", comment.char = "#", colClasses = "character", na.strings = NULL)
    expect_identical(broken_promises(released, current_interface()), character())
  })
}

test_that("an interface may grow, but not change", {
  # The kind, the released form, the current form, and whether that keeps the promise.
  cases <- list(
    list("function", "(a, b = 1)", "(a, b = 1, c = 2, ...)", TRUE),
    list("function", "(a, b)", "(a, b = 1)", TRUE),
    list("function", "()", "(a = 1)", TRUE),
    list("function", "(a, b = 1)", "(a, b = 2)", FALSE),
    list("function", "(a, b = 1)", "(a, b)", FALSE),
    list("function", "(a, b)", "(b, a)", FALSE),
    list("function", "(a, b)", "(a)", FALSE),
    list("function", "(a)", "()", FALSE),
    list("function", "(a)", "(a, b)", FALSE),
    list("S3 method", "(x, ...)", "(x, ..., digits = 3)", TRUE),
    list("S3 method", "(x, ...)", "(x, digits = 3, ...)", FALSE),
    list("constant", "1L", "2L", FALSE),
    list("constant", "1L", "1", FALSE),
    list("S4 class", "data: matrix", "data: array", FALSE)
  )
  for (case in cases) {
    broken <- broken_promises(interface_rows(case[[1]], "x", case[[2]]), interface_rows(case[[1]], "x", case[[3]]))
    expect_identical(length(broken) == 0, case[[4]], label = toString(case))
  }
  expect_identical(
    broken_promises(interface_rows("generic", c("x", "y")), interface_rows("generic", c("y", "z"))),
    "generic x is gone."
  )
})

for (file in release_files("rds")) {
  test_that(paste("the arrays and functions in", basename(file), "still open and compute"), {
    saved <- readRDS(file)
    for (name in names(saved)) {
      case <- saved[[name]]
      got <- lapply(case$uses, function(use) plain_tree(eval(use, list(x = case$object), topenv())))
      expect_identical(got, case$results, label = name)
    }
  })
}
