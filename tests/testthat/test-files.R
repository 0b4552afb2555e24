extensions <- c(".gguf", ".safetensors")

test_on_devices("GGUF tensors keep their types, and serve in another context's graph", function(backend) {
  # A Q8_0 block is a scale, here 0.5 in F16, and 32 bytes.
  block <- c(as.raw(c(0, 0x38)), little(-16:15, 1))
  tensors <- list(gguf_tensor("q", c(32, 1), 8, 64), gguf_tensor("w", c(3, 2)), gguf_tensor("none", c(0, 2), 1, 64))
  for (version in 2:3) {
    keys <- list(gguf_key("general.alignment", 4, u32(64)))
    path <- file_of(gguf_bytes(keys, tensors, c(little(1:6 / 2, 4), raw(40), block), version, 64))
    read <- ggml_read_tensors(path, backend)
    writeBin(raw(3), path)
    gc()
    expect_identical(types_of(read), c(q = "q8_0", w = "f32", none = "f16"))
    expect_identical(values_of(read), list(q = -16:15 / 2, w = 1:6 / 2, none = numeric()))
    expect_identical(ggml_get_name(read$w), "w")

    ctx <- ggml_init(no_alloc = TRUE)
    product <- ggml_mul_mat(ctx, read$w, read$w)
    sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init(), backend))
    ggml_backend_sched_graph_compute(sched, ggml_build_forward_expand(ctx, product))
    expect_identical(as.array(product), crossprod(matrix(1:6 / 2, 3)))
    expect_identical(ggml_backend_sched_report(sched)$device, ggml_backend_name(backend))
  }
})

test_that("safetensors are read fastest axis first, and missing types are widened exactly", {
  read <- ggml_read_tensors(file_of(safetensors_bytes(
    '"__metadata__":{"format":"pt","n":"1"}', described("w", "F32", c(2, 3), 0, 24),
    described("u8", "U8", 2, 25, 27), described("bool", "BOOL", 2, 27, 29), described("u16", "U16", 1, 29, 31),
    described("u32", "U32", 1, 31, 35), described("e4m3", "F8_E4M3", 2, 35, 37),
    described("one", "I8", NULL, 24, 25), described("deep", "I8", c(1, 1, 1, 1, 1, 1, 2), 37, 39),
    data = c(little(1:6 / 2, 4), as.raw(c(0xFF, 0xFF, 1, 1, 0, rep(0xFF, 6), 0x7E, 0x81, 3, 4)))
  )))
  expect_identical(as.array(read$w), matrix(1:6 / 2, 3))
  expect_identical(unname(types_of(read)), c("f32", "i16", "i8", "i32", "i64", "f16", "i8", "i8"))
  expect_identical(unname(unlist(values_of(read[-1]))), c(255, 1, 1, 0, 65535, 2^32 - 1, 448, -2^-9, -1, 3, 4))
  expect_identical(attr(read, "metadata"), list(format = "pt", n = "1"))
})

test_that("the bytes that are written are those of the formats' definitions", {
  written <- function(extension, ...) bytes_in(ggml_write_tensors(..., path = tempfile(fileext = extension)))
  tensors <- list(a = 7:9, b = matrix(c(0.5, 2), 2))
  expect_identical(written(".GGUF", tensors, list(general.alignment = 16, k = "v")), gguf_bytes(
    list(gguf_key("general.alignment", 4, u32(16)), gguf_key("k", 8, counted("v"))),
    list(gguf_tensor("a", 3, 26), gguf_tensor("b", c(2, 1), 0, 16)), c(u32(7:9), raw(4), little(c(0.5, 2), 4)),
    alignment = 16
  ))
  # The widest type comes first, so that each is aligned.
  bytes <- written(".SafeTensors", list(a = TRUE, b = tensors$b), list(k = "v"))
  expect_identical(tail(bytes, 9), c(little(c(0.5, 2), 4), as.raw(1)))
  expect_identical(c(head(bytes, 8), length(bytes) %% 8 == 1), c(u64(length(bytes) - 17), TRUE))
  members <- c('"__metadata__":{"k":"v"}', described("a", "I8", 1, 8, 9), described("b", "F32", "1,2", 0, 8))
  expect_identical(trimws(rawToChar(head(bytes[-(1:8)], -9))), paste0("{", paste(members, collapse = ","), "}"))
})

test_that("a file that is read and written again keeps its axes of extent 1, and those of a scalar", {
  path <- file_of(safetensors_bytes(described("s", "I8", NULL, 0, 1), described("r", "I8", "1,2", 1, 3), data = raw(3)))
  again <- bytes_in(ggml_write_tensors(ggml_read_tensors(path), tempfile(fileext = ".safetensors")))
  expect_match(rawToChar(head(again[-(1:8)], -3)), '"shape":\\[\\].*"shape":\\[1,2\\]')
})

test_that("R arrays come back with their extents and values", {
  arrays <- list(d = array(c(NA, Inf, 1:22 / 4), c(2, 3, 1, 4)), i = 1:5, l = diag(2) > 0, none = matrix(0, 3, 0))
  for (extension in extensions) {
    read <- round_trip(arrays, extension)
    expect_identical(unname(types_of(read)), c("f32", "i32", "i8", "f32"))
    expect_identical(lapply(read, as.array), list(d = arrays$d, i = array(1:5), l = 1L * arrays$l, none = arrays$none))
    exact <- round_trip(list(x = pi, n = c(NA, 2L)), extension, type = "F64")
    expect_identical(values_of(exact), list(x = pi, n = c(NA, 2)))
    expect_length(round_trip(list(), extension), 0)
  }
})

test_on_devices("views are written in their own order, as they are or converted", function(backend) {
  x <- ripple(c(32, 64))[, , 1, 1, 1]
  ctx <- ggml_init(no_alloc = TRUE)
  quantised <- new_on(backend, x, GGML_TYPE_Q8_0)
  views <- list(
    turned = ggml_transpose(ctx, new_on(backend, x, GGML_TYPE_F16)),
    odd = ggml_view_2d(ctx, quantised, 32, 32, 2 * 34, offset = 34)
  )
  want <- list(turned = t(x), odd = as.array(quantised)[, c(FALSE, TRUE)])
  views$across <- ggml_transpose(ctx, quantised)
  want$across <- t(as.array(quantised))
  expect_identical(types_of(round_trip(views, ".gguf")), c(turned = "f16", odd = "q8_0", across = "f32"))
  expect_identical(lapply(round_trip(views, ".gguf"), as.array), want)
  expect_identical(lapply(round_trip(views, ".safetensors", type = "f32"), as.array), want)
})

test_that("`type` quantises matrices, or whatever a function picks", {
  ctx <- ggml_init()
  x <- matrix(sin(1:(2^20 + 512)), 256)
  tensors <- list(w = x, bias = x[, 1], index = new_holding(ctx, diag(32), GGML_TYPE_I32))
  read <- round_trip(tensors, ".gguf", type = "q8_0")
  expect_identical(types_of(read), c(w = "q8_0", bias = "f32", index = "i32"))
  # Half a step of 1/127, and the rounding of the scale.
  expect_lt(max(abs(as.array(read$w) - x)), 0.5 / 127 + 2^-11)
  expect_identical(values_of(round_trip(read, ".gguf")), values_of(read))

  asked <- list()
  read <- round_trip(tensors, ".gguf", type = function(name, shape) {
    asked[[name]] <<- shape
    switch(name, bias = "Q6_K", index = GGML_TYPE_F16)
  })
  expect_identical(asked, list(w = c(256, 4098), bias = 256, index = c(32, 32)))
  expect_identical(types_of(read), c(w = "f32", bias = "q6_K", index = "f16"))
  expect_lt(max(abs(ggml_get_f32(read$bias) - x[, 1])), 1 / 31)
})

test_that("every type of metadata is read as R values, and written back unchanged", {
  ones <- function(count) as.raw(rep(0xFF, count))
  bytes <- gguf_bytes(list(
    gguf_key("u8", 0, ones(1)), gguf_key("i8", 1, ones(1)), gguf_key("u16", 2, ones(2)), gguf_key("i16", 3, ones(2)),
    gguf_key("u32", 4, ones(4)), gguf_key("i32", 5, ones(4)), gguf_key("f32", 6, little(0.5, 4)),
    gguf_key("bool", 7, as.raw(1)), gguf_key("text", 8, counted("caf\u00e9 %s")), gguf_key("u64", 10, u64(2^40)),
    gguf_key("i64", 11, ones(8)), gguf_key("f64", 12, little(pi, 8)), gguf_key("least", 5, u32(2^31)),
    gguf_key("one", 9, gguf_array(8, 1, counted("NA"))), gguf_key("none", 9, gguf_array(2, 0)),
    gguf_key("huge", 9, gguf_array(10, 2, ones(8), u64(1))),
    gguf_key("bytes", 9, gguf_array(8, 2, counted(as.raw(c(97, 0))), counted(ones(1)))),
    gguf_key("nest", 9, gguf_array(9, 2, gguf_array(4, 2, u32(1:2)), gguf_array(9, 1, gguf_array(7, 1, raw(1)))))
  ))
  metadata <- attr(ggml_read_tensors(file_of(bytes)), "metadata")
  expect_identical(unclass(metadata)[-17], list(
    u8 = 255L, i8 = -1L, u16 = 65535L, i16 = -1L, u32 = 2^32 - 1, i32 = -1L, f32 = 0.5, bool = TRUE,
    text = "caf\u00e9 %s", u64 = 2^40, i64 = -1, f64 = pi, least = -2^31, one = "NA", none = integer(),
    huge = structure(c(2^64, 1), exact = c("18446744073709551615", "1")),
    nest = structure(list(c(1, 2), list(FALSE)), types = c("u32", "array"))
  ))
  expect_identical(lapply(metadata$bytes, charToRaw), list(as.raw(c(97, 0xC0, 0x80)), ones(1)))
  expect_output(print(metadata), "u16 *: int 65535")

  rewritten <- function(metadata) bytes_in(ggml_write_tensors(list(), tempfile(fileext = ".gguf"), metadata))
  expect_identical(rewritten(attr(round_trip(list(), ".safetensors", metadata), "metadata")), bytes)
  expect_identical(rewritten(c(metadata[1:5], metadata[-(1:5)])), bytes)
  metadata$u32 <- 7
  edited <- gguf_bytes(list(gguf_key("u32", 4, u32(7)), gguf_key("new", 5, u32(1))))
  expect_identical(rewritten(c(metadata["u32"], list(new = 1L))), edited)
})

test_that("plain metadata comes back identical, a large vocabulary too", {
  latin <- iconv("\u00e9", "UTF-8", "latin1")
  metadata <- list(a = 1L, b = c(0.1, NaN, -Inf), c = latin, d = c(TRUE, FALSE), e = list(1:2, "x"), f = "[1]")
  metadata$words <- paste0("\u0120w", 1:150000)
  for (extension in extensions) {
    path <- ggml_write_tensors(list(), tempfile(fileext = extension), metadata)
    expect_true(identical(attr(ggml_read_tensors(path), "metadata"), metadata))
  }
})

test_that("any part of a split GGUF file gives the whole", {
  withr::local_dir(withr::local_tempdir())
  part <- function(number, name = letters[number], total = 2, ...) {
    split <- list(split.no = number - 1, split.count = 2, split.tensors.count = total, ...)
    ggml_write_tensors(setNames(list(number), name), sprintf("m-%05d-of-00002.GGUF", number), split)
  }
  first <- part(1, title = "whole")
  expect_refusals(list(list(ggml_read_tensors(first), "file", "\"m-00002-of-00002.GGUF\" does not exist")))
  for (path in c(first, part(2))) {
    expect_identical(values_of(ggml_read_tensors(path)), list(a = 1, b = 2))
    expect_identical(attr(ggml_read_tensors(path), "metadata"), list(title = "whole"))
  }
  file.copy(first, "renamed.gguf")
  expect_refusals(list(
    list(ggml_read_tensors("renamed.gguf"), "file", "is part 1 of 2"),
    list(ggml_read_tensors(part(2, "a")), "file", "\"a\" twice"),
    list(ggml_read_tensors(part(2, total = 3)), "file", "of the same model")
  ))
})

test_that("an index gives the tensors of its shards, which must lie in its folder", {
  withr::local_dir(withr::local_tempdir())
  dir.create("model")
  ggml_write_tensors(list(a = 1, b = -1), "model/1.safetensors", list(format = "pt"))
  ggml_write_tensors(list(b = 2, unlisted = 3), "model/2.safetensors", list(format = "pt"))
  outside <- normalizePath(ggml_write_tensors(list(b = 4), "outside.safetensors"), "/")
  index <- function(shard, name = "b") {
    text <- '\ufeff{"metadata": {"total_size": 12},\r\n"weight_map": {"a": "1.safetensors", "%s": "%s"}}'
    file_of(sprintf(text, name, shard), "model/model.safetensors.index.json")
  }
  read <- ggml_read_tensors(index("./2.safetensors"))
  expect_identical(values_of(read), list(a = 1, b = 2, unlisted = 3))
  expect_identical(attr(read, "metadata"), list(format = "pt", total_size = 12))
  expect_refusals(list(
    list(ggml_read_tensors(index("../outside.safetensors")), "file", "not a path inside its folder"),
    list(ggml_read_tensors(index(outside)), "file", "not a path inside its folder"),
    list(ggml_read_tensors(index("3.safetensors")), "file", "3.safetensors\" does not exist"),
    list(ggml_read_tensors(index("1.safetensors", "z")), "file", "\"z\" in \"1.safetensors\", which lacks it"),
    list(ggml_read_tensors(index("1.safetensors", "a")), "file", "\"a\" twice"),
    list(ggml_read_tensors(index("\"")), "file", "not a sound JSON index")
  ))
})

test_that("a file that is no model is named for what it is", {
  big_endian <- c(charToRaw("GGUF"), rev(u32(3)), raw(16))
  expect_refusals(list(
    list(ggml_read_tensors("no %s file"), "file", "\"no %s file\" does not exist"),
    list(ggml_read_tensors(tempdir()), "file", "is a folder"),
    list(ggml_read_tensors(file_of(raw())), "file", "is empty"),
    list(ggml_read_tensors(file_of(raw(500))), "file", "starts with zeros"),
    list(ggml_read_tensors(file_of(c("version https://git-lfs.example/spec/v1", "size 5"))), "file", "Git LFS pointer"),
    list(ggml_read_tensors(file_of(c("", "<!DOCTYPE html>", "<h1>404</h1>"))), "file", "HTML"),
    list(ggml_read_tensors(file_of("Entry not found")), "file", "It starts \"Entry not found\""),
    list(ggml_read_tensors(file_of('{"error": "gated"}')), "file", "gated"),
    list(ggml_read_tensors(file_of(c(charToRaw("PK\3\4"), raw(30)))), "file", "PyTorch"),
    list(ggml_read_tensors(file_of(big_endian)), "unsupported", "big-endian"),
    list(ggml_read_tensors(file_of(gguf_bytes(version = 1))), "unsupported", "version 1"),
    list(ggml_read_tensors(NA_character_), "argument", "`path` must be a single string")
  ))
})

test_that("damage is named, and no count is trusted", {
  with_keys <- function(...) file_of(gguf_bytes(list(...)))
  with_tensors <- function(...) file_of(gguf_bytes(tensors = list(...), data = raw(128)))
  safetensors <- function(...) file_of(safetensors_bytes(..., data = as.raw(rep(0xFF, 8))))
  flag <- gguf_key("k", 7, raw(1))
  expect_refusals(list(
    list(ggml_read_tensors(file_of(gguf_bytes(counts = c(2^60, 0)))), "file", "claims 1152921504606846976 tensors"),
    list(ggml_read_tensors(with_keys(gguf_key("k", 8, u64(2^50)))), "file", "the key \"k\" needs"),
    list(ggml_read_tensors(with_keys(gguf_key("k", 9, gguf_array(12, 2^62)))), "file", "the key \"k\" needs"),
    list(ggml_read_tensors(with_keys(gguf_key("k", 9, rep(gguf_array(9, 1), 99)))), "file", "more than 16 deep"),
    list(ggml_read_tensors(with_keys(gguf_key("k", 13))), "file", "unknown value type 13"),
    list(ggml_read_tensors(with_keys(flag, flag)), "file", "the key \"k\" twice"),
    list(ggml_read_tensors(with_keys(gguf_key("general.alignment", 4, u32(0)))), "file", "power of two"),
    list(ggml_read_tensors(with_tensors(gguf_tensor(as.raw(0xFF), 1))), "file", "not UTF-8"),
    list(ggml_read_tensors(with_tensors(gguf_tensor(raw(1), 1))), "file", "zero byte"),
    list(ggml_read_tensors(with_tensors(gguf_tensor("a", 9), gguf_tensor("b", 1, 0, 32))), "file", "overlap"),
    list(ggml_read_tensors(with_tensors(gguf_tensor("a", 1), gguf_tensor("a", 1, 0, 32))), "file", "twice"),
    list(ggml_read_tensors(with_tensors(gguf_tensor("a", 1, 0, 4))), "file", "multiple of the alignment"),
    list(ggml_read_tensors(with_tensors(gguf_tensor("a", 2^40))), "file", "cut short"),
    list(ggml_read_tensors(with_tensors(gguf_tensor("a", c(2^32, 2^32)))), "file", "too large"),
    list(ggml_read_tensors(with_tensors(gguf_tensor("a", 33, 8))), "file", "not whole blocks"),
    list(ggml_read_tensors(with_tensors(gguf_tensor("a", 1, 4))), "unsupported", "of type 4"),
    list(ggml_read_tensors(with_tensors(gguf_tensor("a", c(1, 1, 1, 1, 1, 2)))), "unsupported", "6 axes"),
    list(ggml_read_tensors(safetensors(described("a", "F32", 3, 0, 8))), "file", "needs 12 bytes"),
    list(ggml_read_tensors(safetensors(described("a", "F32", 1, 0, 4))), "file", "accounts for only"),
    list(ggml_read_tensors(safetensors(described(c("a", "b"), "F32", 1, 0, 4))), "file", "overlap"),
    list(ggml_read_tensors(safetensors(described("a", "F32", 1, c(0, 4), c(4, 8)))), "file", "twice"),
    list(ggml_read_tensors(safetensors(described("a", "C64", 1, 0, 8))), "unsupported", "\"C64\""),
    list(ggml_read_tensors(safetensors(described("a", "U64", 1, 0, 8))), "unsupported", "too large for I64"),
    list(ggml_read_tensors(safetensors("a")), "file", "not sound JSON")
  ))
  for (extension in extensions) {
    bytes <- bytes_in(ggml_write_tensors(list(a = 1:8), tempfile(fileext = extension), list(k = c("u", "v"))))
    cut <- function(n) tryCatch(ggml_read_tensors(file_of(bytes[1:n])), ggml_error_file = conditionMessage)
    # One byte alone may as well be text.
    expect_match(vapply(2:(length(bytes) - 1), cut, ""), "is cut short")
  }
})

test_that("a write that fails says why, and leaves only the old file", {
  withr::local_dir(withr::local_tempdir())
  path <- file_of("old", "m.gguf")
  one <- list(a = 1)
  typed <- function(value, type) structure(list(k = value), types = c(k = type))
  unset <- new_like(ggml_init(no_alloc = TRUE), 1)
  expect_refusals(list(
    list(ggml_write_tensors(one, "m.bin"), "argument", ".gguf or .safetensors"),
    list(ggml_write_tensors(one, "no/m.gguf"), "file", "its folder does not exist"),
    list(ggml_write_tensors(list(1), path), "argument", "needs a name"),
    list(ggml_write_tensors(c(one, one), path), "argument", "\"a\" twice"),
    list(ggml_write_tensors(list(a = factor(1)), path), "argument", "tensors[[\"a\"]]"),
    list(ggml_write_tensors(list(a = unset), path), "state", "no backend buffer"),
    list(ggml_write_tensors(list(a = array(0, rep(2, 6))), path), "shape", "6 axes"),
    list(ggml_write_tensors(list(a = 1, b = c(1L, NA)), path), "argument", "element 2 of \"b\" is NA"),
    list(ggml_write_tensors(list(a = 65520), path, type = "f16"), "argument", "f16 cannot hold"),
    list(ggml_write_tensors(list(a = 1e39), path), "argument", "f32 cannot hold"),
    list(ggml_write_tensors(list(a = 0.5), path, type = "i32"), "argument", "i32 cannot hold"),
    list(ggml_write_tensors(list(a = matrix(Inf, 32)), path, type = "q4_0"), "argument", "q4_0 cannot hold"),
    list(ggml_write_tensors(list(a = diag(32)), path, type = "q4_K"), "shape", "multiple of 256"),
    list(ggml_write_tensors(list(a = diag(32)), "m.safetensors", type = "q8_0"), "unsupported", "no type q8_0"),
    list(ggml_write_tensors(one, path, type = "q9"), "argument", "`type` must be a type"),
    list(ggml_write_tensors(one, path, type = function(name, shape) NA), "argument", "type(\"a\", shape)"),
    list(ggml_write_tensors(one, path, type = function(name) NULL), "argument", "two arguments"),
    list(ggml_write_tensors(one, path, list(k = NA)), "argument", "has NA"),
    list(ggml_write_tensors(one, path, list(k = list(a = 1))), "argument", "no named lists"),
    list(ggml_write_tensors(one, path, list(k = Sys.Date())), "argument", "<Date>"),
    list(ggml_write_tensors(one, path, list(general.alignment = 24)), "argument", "power of two"),
    list(ggml_write_tensors(one, path, typed(256, "u8")), "argument", "has 256, which its type, u8, cannot hold"),
    list(ggml_write_tensors(one, path, typed("1", "u8")), "argument", "of the type u8"),
    list(ggml_write_tensors(one, path, typed(1, "int")), "argument", "not \"int\"")
  ))
  expect_identical(list.files(all.files = TRUE, no.. = TRUE), path)
  expect_identical(bytes_in(path), charToRaw("old"))
})

test_that("what ggml cannot load is written whole, with a warning", {
  long <- setNames(list(1), strrep("\u00e9", 100))
  expect_warning(read <- round_trip(long, ".gguf"), "over 63 bytes", class = "ggml_warning")
  expect_identical(values_of(read), long)
  expect_warning(round_trip(list(a = ripple(rep(2, 5))), ".gguf"), "over 4 axes")
  expect_silent(round_trip(long, ".safetensors"))
})

test_that("a file can be written over with its own tensors, and long work shows a bar", {
  path <- ggml_write_tensors(list(a = diag(2)), tempfile(fileext = ".gguf"))
  withr::local_options(ggmlrs.progress = 0)
  shown <- capture.output(type = "message", {
    ggml_write_tensors(ggml_read_tensors(path), path, type = "f16")
    read <- ggml_read_tensors(path)
  })
  expect_match(paste(shown, collapse = ""), "Reading \\[=+\\] 100%.*Writing \\[=+\\] 100%")
  expect_identical(list(types_of(read), as.array(read$a)), list(c(a = "f16"), diag(2)))
})

if (.Platform$OS.type == "unix") {
  test_that("a write follows links, and keeps the old file's mode", {
    withr::local_dir(withr::local_tempdir())
    file.symlink("real", "link.gguf")
    ggml_write_tensors(list(a = 1), "link.gguf")
    expect_identical(file.mode("real"), file.mode(file_of("", "ordinary")))
    Sys.chmod("real", "640")
    ggml_write_tensors(list(a = 2), "link.gguf")
    expect_identical(c(Sys.readlink("link.gguf"), format(file.mode("real"))), c("real", "640"))
    Sys.chmod("real", "440")
    file.symlink("loop.gguf", "loop.gguf")
    expect_refusals(list(
      list(ggml_write_tensors(list(a = 3), "link.gguf"), "file", "read-only"),
      list(ggml_write_tensors(list(a = 3), "loop.gguf"), "file", "circle")
    ))
    expect_identical(values_of(ggml_read_tensors("real")), list(a = 2))
  })

  test_that("paths may have a tilde, spaces and other scripts, even in the C locale", {
    home <- withr::local_tempdir()
    output <- in_child(env = c(HOME = home, LC_ALL = "C"), {
      name <- intToUtf8(c(0x6A21, 32, 0xE9))
      native <- rawToChar(charToRaw(name))
      ggml_write_tensors(setNames(list(5), native), paste0("~/", native, ".GGUF"))
      read <- ggml_read_tensors(paste0(Sys.getenv("HOME"), "/", name, ".GGUF"))
      writeLines(paste(identical(names(read), name), ggml_get_f32(read[[1]])))
    })
    expect_identical(output, "TRUE 5")
  })

  test_that("an interrupt stops a write, and leaves only the old file", {
    # Started from a background job, as checks often are, a current R ignores SIGINT.
    skip_on_cran()
    withr::local_dir(withr::local_tempdir())
    file_of("old", "m.gguf")
    output <- in_child({
      options(ggmlrs.progress = Inf)
      tensors <- setNames(rep(list(matrix(sin(1:2^20), 256)), 2000), 1:2000)
      # The signal comes once the draft is there.
      system(sprintf("(until ls -A | grep -q tmp; do sleep 0.05; done; kill -INT %d)", Sys.getpid()), wait = FALSE)
      writeLines(tryCatch(ggml_write_tensors(tensors, "m.gguf", type = "q4_K"), interrupt = function(i) "interrupt"))
    })
    expect_identical(c(output, list.files(all.files = TRUE, no.. = TRUE)), c("interrupt", "m.gguf"))
    expect_identical(readBin("m.gguf", "raw", 16), charToRaw("old"))
  })
}

test_that("one type for all spares integers, and a model's vectors", {
  path <- withr::local_tempfile(fileext = ".gguf")
  given <- list(ids = c(2049L, 50001L), gains = c(0.5, 2), weights = diag(2))
  types <- function(metadata) {
    tensors <- ggml_read_tensors(ggml_write_tensors(given, path, metadata, "f16"))
    unname(vapply(tensors, function(tensor) ggml_type_name(ggml_tensor_type(tensor)), ""))
  }
  expect_identical(types(list()), c("i32", "f16", "f16"))
  expect_identical(types(list(general.architecture = "llama", split.count = 3L, split.no = 0L)), c("i32", "f32", "f16"))
  expect_warning(ggml_write_tensors(ggml_read_tensors(path), path), "without metadata", class = "ggml_warning")
  expect_refusals(list(
    list(ggml_write_tensors(list(a = matrix(3000, 64)), path, type = "nvfp4"), "argument", "nvfp4 cannot hold"),
    list(ggml_write_tensors(list(a = new_like(ggml_init(no_alloc = TRUE), 1)), path), "state", "in `tensors[[\"a\"]]`")
  ))
})

test_that("a file is split as a meta device asks", {
  skip_without_gpus(2)
  path <- ggml_write_tensors(list(w = diag(64)), withr::local_tempfile(fileext = ".gguf"), list(a = 1L))
  devices <- lapply(c("Vulkan0", "Vulkan1"), ggml_backend_dev_by_name)
  backend <- ggml_backend_dev_init(ggml_backend_meta_device(devices, function(info, count) list(axis = 1)))
  gc()
  before <- ggml_memory_usage()
  tensors <- ggml_read_tensors(path, backend)
  expect_identical((ggml_memory_usage()$bytes - before$bytes)[startsWith(before$device, "Vulkan")], c(8192, 8192))
  expect_identical(list(as.matrix(tensors$w), attr(tensors, "metadata")$a), list(diag(64), 1L))
  expect_identical(as.numeric(tensors$w), c(diag(64)))
})
