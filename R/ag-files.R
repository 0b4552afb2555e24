#' Save and load layers with a gradient tape
#'
#' The file has the parameters and the running statistics, in ggmlR's format. Loading builds the model again with
#' `model_fn`, and fills it. A stored function is code, so load only files that you trust.
#' @param model An [ag_sequential()], or another layer.
#' @param path The path of a file.
#' @param model_fn A function without arguments that builds the same layers. That of `ag_load_model()` goes before a
#'   stored one.
#' @param device As for [ag_tensor()]. `NULL` is the current one.
#' @returns `ag_save_model()` invisibly returns `path`. `ag_load_model()` returns the model, in evaluation mode.
#' @examples
#' build <- function() ag_sequential(ag_linear(2, 3), ag_batch_norm(3))
#' path <- ag_save_model(build(), tempfile())
#' ag_load_model(path, build)
#' unlink(path)
#' @export
ag_save_model <- function(model, path, model_fn = NULL) {
  write_whole(ag_state(model, model_fn), path)
  invisible(path)
}

ag_state <- function(model, model_fn = NULL) {
  if (!is_module(model)) must_be("model", "an ag_sequential, or a layer like it", model)
  if (!is.null(model_fn)) check_function(model_fn, "model_fn")
  parameters <- parameters_of(model)
  structure(class = "ggmlR_ag_state", c(
    list(
      format = "ggmlR.ag_state", version = 1L, parameters = lapply(parameters, `[[`, "data"),
      param_dtypes = vapply(parameters, `[[`, "", "dtype"),
      buffers = lapply(buffers_of(model), function(buffer) buffer$layer[[buffer$name]]), model_fn = model_fn
    ),
    provenance_fields()
  ))
}

provenance_fields <- function() {
  list(ggmlR_version = utils::packageVersion("ggmlrs"), R_version = getRversion(), created = Sys.time())
}

# Each is a list of a `layer`, and the `name` of one of its running statistics.
buffers_of <- function(module) {
  if (inherits(module, "ag_batch_norm")) {
    return(sapply(c("running_mean", "running_var"), function(name) list(layer = module, name = name), simplify = FALSE))
  }
  by_layer(module[["layers"]], buffers_of)
}

#' @export
print.ggmlR_ag_state <- function(x, ...) {
  writeLines(sprintf("<ag_state> %d parameters and %d buffers", length(x$parameters), length(x$buffers)))
  invisible(x)
}

#' @rdname ag_save_model
#' @export
ag_load_model <- function(path, model_fn = NULL, device = NULL) {
  state <- read_whole(path)
  check_container(state, "ggmlR.ag_state", sprintf("\"%s\"", path))
  model_fn <- model_fn %or% state$model_fn %or% refuse("argument", "the file has no model_fn, so give one.")
  check_function(model_fn, "model_fn")
  previous <- ag_device(device %or% ag_default_device())
  on.exit(ag_device(previous))
  filled_module(model_fn(), state)
}

check_container <- function(contents, format, name) {
  if (!is.list(contents) || !identical(contents[["format"]], format)) {
    refuse("file", "%s is no container of the format %s.", name, format)
  }
  if (!isTRUE(contents[["version"]] == 1)) {
    refuse("unsupported", "%s has version %s of its format, and not 1.", name, toString(contents[["version"]]))
  }
}

filled_module <- function(model, state) {
  if (!is_module(model)) must_be("model_fn()", "an ag_sequential, or a layer like it", model)
  parameters <- parameters_of(model)
  buffers <- buffers_of(model)
  own <- c(lapply(parameters, ag_dims), lapply(buffers, function(buffer) dim(buffer$layer[[buffer$name]])))
  saved <- lapply(c(state$parameters, state$buffers), function(values) dim(as_ag_matrix(values)))
  for (name in union(names(own), names(saved))) {
    if (!identical(own[[name]], saved[[name]])) {
      shown <- vapply(
        list(own[[name]], saved[[name]]), function(dims) if (is.null(dims)) "absent" else dims_text(dims), ""
      )
      refuse("shape", "there is a mismatch: `%s` is %s in the model, and %s in the file.", name, shown[1], shown[2])
    }
  }
  for (name in names(parameters)) parameters[[name]]$data <- state$parameters[[name]]
  for (name in names(buffers)) assign(buffers[[name]]$name, as_ag_matrix(state$buffers[[name]]), buffers[[name]]$layer)
  ag_eval(model)
  model
}
