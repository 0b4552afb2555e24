# The package's interface as a table. tools/record saves it for each release, and test-releases.R holds it.

# One row for each export, method and class. `form` has a function's arguments, a constant's value or a class's slots.
current_interface <- function() {
  namespace <- asNamespace("ggmlrs")
  rows <- rbind(export_rows(namespace), s3_method_rows(namespace), s4_method_rows(namespace), s4_class_rows(namespace))
  rows[order(rows$kind, rows$name, method = "radix"), ]
}

interface_rows <- function(kind, name, form = "") data.frame(kind, name, form, row.names = NULL)

code_of <- function(value) paste(trimws(deparse(value, 500, control = "all")), collapse = " ")

arguments_of <- function(f) sub("^function (.*) NULL$", "\\1", code_of(as.function(c(formals(f), list(NULL)))))

export_rows <- function(namespace) {
  names <- grep("^[.]__", getNamespaceExports(namespace), value = TRUE, invert = TRUE)
  exports <- mget(names, namespace, inherits = TRUE)
  # The generics take their arguments from base R, where they depend on the version.
  generics <- Filter(function(value) isS4(value) || is.primitive(value), exports)
  functions <- Filter(is.function, exports[setdiff(names, names(generics))])
  constants <- Filter(Negate(is.function), exports)
  rbind(
    interface_rows("generic", names(generics)),
    interface_rows("function", names(functions), vapply(functions, arguments_of, "")),
    interface_rows("constant", names(constants), vapply(constants, code_of, ""))
  )
}

s3_method_rows <- function(namespace) {
  registered <- getNamespaceInfo(namespace, "S3methods")
  names <- paste(registered[, 1], registered[, 2], sep = ".")
  interface_rows("S3 method", names, vapply(mget(as.character(registered[, 3]), namespace), arguments_of, ""))
}

s4_method_rows <- function(namespace) {
  tables <- mget(grep("^[.]__T__", getNamespaceExports(namespace), value = TRUE), namespace)
  methods <- unlist(lapply(tables, as.list))
  methods <- Filter(function(method) !methods::is(method, "derivedDefaultMethod"), methods)
  names <- vapply(methods, function(method) paste(c(method@generic, method@defined), collapse = ","), "")
  interface_rows("S4 method", sub("(,[^,]+)(,ANY)+$", "\\1", names))
}

s4_class_rows <- function(namespace) {
  classes <- mget(grep("^[.]__C__", getNamespaceExports(namespace), value = TRUE), namespace)
  slots_of <- function(class) toString(paste(names(class@slots), unlist(class@slots), sep = ": "))
  interface_rows("S4 class", sub("^[.]__C__", "", names(classes)), vapply(classes, slots_of, ""))
}
