# Files made byte by byte from the formats' definitions, so that the readers are not tested by the writers alone.

little <- function(x, size) writeBin(x, raw(), size = size, endian = "little")
u32 <- function(n) as.raw(outer(256^(0:3), n, function(unit, n) n %/% unit %% 256))
u64 <- function(n) u32(c(rbind(n %% 2^32, n %/% 2^32)))
counted <- function(text) if (is.raw(text)) c(u64(length(text)), text) else counted(charToRaw(enc2utf8(text)))

gguf_key <- function(name, type, ...) c(counted(name), u32(type), ...)
gguf_array <- function(type, count, ...) c(u32(type), u64(count), ...)
gguf_tensor <- function(name, shape, type = 0, offset = 0) {
  c(counted(name), u32(length(shape)), u64(shape), u32(type), u64(offset))
}

gguf_bytes <- function(keys = list(), tensors = list(), data = raw(), version = 3, alignment = 32,
                       counts = c(length(tensors), length(keys))) {
  padded <- function(bytes) c(bytes, raw(-length(bytes) %% alignment))
  c(padded(c(charToRaw("GGUF"), u32(version), u64(counts), unlist(keys), unlist(tensors))), padded(data))
}

# Each of `...` is the JSON of one member.
safetensors_bytes <- function(..., data = raw()) c(counted(paste0("{", paste(c(...), collapse = ","), "}")), data)

described <- function(name, dtype, shape, start, end) {
  sprintf('"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%.0f,%.0f]}', name, dtype, toString(shape), start, end)
}

# The path of a new file in the session's temporary folder, with these bytes or this text.
file_of <- function(content, path = tempfile(fileext = ".gguf")) {
  writeBin(if (is.raw(content)) content else charToRaw(paste(content, collapse = "\n")), path)
  path
}

bytes_in <- function(path) readBin(path, "raw", file.size(path))

# What is read from the file that these arguments write.
round_trip <- function(tensors, extension, ...) {
  path <- withr::local_tempfile(fileext = extension)
  ggml_read_tensors(ggml_write_tensors(tensors, path, ...))
}

types_of <- function(tensors) vapply(tensors, function(tensor) ggml_type_name(ggml_tensor_type(tensor)), "")
values_of <- function(tensors) lapply(tensors, ggml_get_f32)
