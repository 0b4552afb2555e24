sample_gguf <- function() {
  # The data is 1 and -2 in BF16, two I32, and a Q4_0 block with the scale 1 whose low halves come first.
  file_of(gguf_bytes(
    list(gguf_key("general.name", 8, counted("demo")), gguf_key("sizes", 9, gguf_array(4, 2, u32(5:6)))),
    list(gguf_tensor("b", c(1, 2, 1), 30), gguf_tensor("i", 2, 26, 32), gguf_tensor("q", 32, 2, 64)),
    c(as.raw(c(0x80, 0x3F, 0, 0xC0)), raw(28), u32(7:8), raw(24), as.raw(c(0, 0x3C, 0:15)))
  ))
}

test_that("a loaded file gives its metadata, and its tensors as doubles, whatever becomes of the file", {
  path <- sample_gguf()
  file <- gguf_load(path)
  writeBin(raw(1), path)
  fields <- list(path = normalizePath(path), version = 3L, n_tensors = 3L, n_kv = 2L, meta_only = FALSE)
  expect_identical(file[-1], fields)
  expect_identical(unclass(gguf_metadata(file))[1:2], list(general.name = "demo", sizes = c(5, 6)))
  expect_identical(gguf_tensor_names(file), c("b", "i", "q"))
  expect_identical(gguf_tensor_info(file, "b"), list(name = "b", shape = 1:2, type = "bf16", size_bytes = 4))
  expect_identical(gguf_tensor_data(file, "b"), matrix(c(1, -2), 1))
  expect_identical(gguf_tensor_data(file, "i"), array(c(7, 8)))
  expect_identical(gguf_tensor_data(file, "q"), array(c(-8:7, rep(-8, 16))))
  expect_output(print(file), paste0("GGUF file: ", basename(path), ".*Version: +3.*Tensors: +3.*Metadata: +2"))
})

test_that("freeing releases the tensors at once, and a header alone holds none", {
  gc()
  before <- live_bytes()
  file <- gguf_load(sample_gguf())
  expect_gt(live_bytes(), before)
  expect_null(expect_invisible(gguf_free(file)))
  expect_null(gguf_free(file))
  header <- gguf_load(sample_gguf(), meta_only = TRUE)
  expect_identical(live_bytes(), before)
  expect_identical(gguf_tensor_info(header, "q"), list(name = "q", shape = NA_integer_, type = "q4_0", size_bytes = 18))
  expect_output(print(header), "meta_only")

  expect_refusals(list(
    list(gguf_tensor_data(header, "q"), "state", "meta_only=TRUE, tensor data not available"),
    list(gguf_tensor_data(header, "q"), "state", "gguf_load(path, meta_only=FALSE)"),
    list(gguf_tensor_info(header, "z"), "argument", "\"z\" was not found"),
    list(gguf_tensor_info(header, 1), "argument", "a single string"),
    list(gguf_metadata(file), "handle", "already freed"),
    list(gguf_tensor_names(list()), "handle", "Expected a gguf object"),
    list(gguf_tensor_names(unserialize(serialize(header, NULL))), "handle", "does not survive being saved"),
    list(gguf_load(file_of("GGUF")), "file", "Failed to load"),
    list(gguf_load(file_of(safetensors_bytes())), "file", "is safetensors")
  ))
})

test_that("a file loads from its bytes", {
  bytes <- bytes_in(ggml_write_tensors(list(w = matrix(1:6, 2)), withr::local_tempfile(fileext = ".gguf")))
  file <- gguf_load_raw(bytes)
  expect_equal(gguf_tensor_data(file, "w"), matrix(1:6, 2))
  expect_identical(file$path, NA_character_)
  expect_output(print(file), "<memory>")
  expect_identical(gguf_tensor_ne(gguf_load_raw(bytes, meta_only = TRUE), "w"), 2:3)
  expect_error(gguf_load_raw(bytes[1:40]), "\"<memory>\" is ", class = "ggml_error_file")
})
