# The fixtures come from Python's gguf package and a compiled ggml, through tools/quant/fixtures.py.

quant_fixture <- function(name) {
  path <- test_path("fixtures", "quant", paste0(name, ".bin"))
  readBin(path, "raw", file.size(path))
}

floats_in <- function(bytes) readBin(bytes, "double", length(bytes) / 4, size = 4, endian = "little")

type_named <- function(name) getExportedValue("ggmlrs", paste0("GGML_TYPE_", toupper(name)))

# The exports whose names match, named by the pattern's group.
exports_like <- function(pattern) {
  found <- grep(pattern, getNamespaceExports("ggmlrs"), value = TRUE, perl = TRUE)
  stats::setNames(mget(found, asNamespace("ggmlrs")), sub(pattern, "\\1", found, perl = TRUE))
}
