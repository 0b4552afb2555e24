# tools/torch-fixtures.py writes these with PyTorch.
checkpoint <- function(name) test_path("fixtures", "torch", paste0(name, ".pth"))

test_that("views of one storage get their own values, also from a zip64 archive", {
  base <- array(0:23 + 0, 4:2)
  want <- list(
    whole = base, tied = base, permuted = aperm(base, c(2, 3, 1)), stepped = base[c(2, 4), , 2],
    repeated = matrix(base[, 1, 1], 4, 2), scalar = 23, empty = base[, , 0], row = matrix(base[, 1, 1]),
    parameter = base[, 2, 1]
  )
  for (path in checkpoint(c("views", "zip64"))) {
    expect_identical(pth_load(path), structure(want, file = path))
    expect_identical(values_of(ggml_read_tensors(path)), lapply(want, c))
  }
  expect_named(pth_load(path, c("row", "tied")), c("tied", "row"))
  expect_identical(as.list(pth_catalogue(path)[c(4, 6), ], all.names = TRUE)[1:6], list(
    name = c("stepped", "scalar"), shape = c("3 x 2", "scalar"), dtype = c("f32", "f32"), n = c(6, 1), bytes = c(24, 4),
    entry = rep("views/data/0", 2)
  ))
})

test_that("every type keeps its values", {
  tensors <- pth_load(checkpoint("types"))
  values <- rbind(0:2, c(3:4, 96L))
  for (name in grep("float", names(tensors), value = TRUE)) expect_identical(tensors[[name]], values + 0, label = name)
  for (name in grep("int", names(tensors), value = TRUE)) expect_identical(tensors[[name]], values, label = name)
  expect_identical(tensors[c("bool", "wide")], list(bool = values != 0, wide = c(-2^40, 1)))
  expect_length(tensors, 14)
  expect_identical(pth_catalogue(checkpoint("types"))$dtype[c(2, 8, 11)], c("bf16", "u8", "bool"))
  expect_identical(types_of(ggml_read_tensors(checkpoint("types")))[["bfloat16"]], "bf16")
})

test_that("a training checkpoint gives its model, its optimiser and its notes", {
  tensors <- ggml_read_tensors(checkpoint("nested"))
  expect_identical(values_of(tensors), list(
    `0.weight` = c(1, 2), `0.bias` = 3, optimizer.state.0.momentum_buffer = c(5, 7),
    optimizer.state.1.momentum_buffer = 1
  ))
  notes <- unclass(attr(tensors, "metadata"))[c("epoch", "loss", "note", "optimizer.param_groups.0.nesterov")]
  expect_identical(unname(notes), list(70000, -0.25, "caf\u00e9", FALSE))
})

test_that("what a state dict does not need is refused by name, and not run", {
  bytes <- bytes_in(checkpoint("views"))
  start <- grepRaw("ccollections", bytes)
  command <- replace(bytes, start + 0:24, charToRaw("cbuiltins\neval\n(((((((((("))
  expect_refusals(list(
    list(pth_load(file_of(command)), "unsupported", "\"builtins.eval\""),
    list(pth_load(checkpoint("module")), "unsupported", "torch.nn.modules.container.Sequential"),
    list(pth_load(checkpoint("complex")), "unsupported", "unsupported storage"),
    list(pth_load(checkpoint("compressed")), "unsupported", "compressed"),
    list(pth_load(checkpoint("vast")), "unsupported", "times its size"),
    list(pth_load(checkpoint("cycle")), "unsupported", "within themselves"),
    list(pth_load(checkpoint("bare")), "file", "no tensors found"),
    list(pth_load(checkpoint("legacy")), "file", "before version 1.6"),
    list(pth_catalogue(file_of(head(bytes, -30))), "file", "cut short"),
    list(pth_load(checkpoint("views"), "none"), "argument", "no such tensor"),
    list(pth_load(ggml_write_tensors(list(x = 1), tempfile(fileext = ".gguf"))), "file", "no PyTorch checkpoint"),
    list(gguf_load(checkpoint("views")), "file", "not GGUF")
  ))
})

test_that("a scheduler's counter and a device do not keep the tensors from loading", {
  expect_identical(pth_load(checkpoint("scheduled"))$x, 0:3 + 0)
})
