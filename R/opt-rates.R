# The learning rates that callbacks and scripts change, and the handles that are kept in R.

# ggmlR's scripts expect an external pointer. This one points nowhere, and its attribute has the fields.
new_opt_handle <- function(kind, fields) {
  pointer <- unserialize(serialize(methods::new("externalptr"), NULL))
  structure(
    pointer, fields = list2env(fields, parent = emptyenv()),
    class = c(paste0("ggml_", kind), "ggml_opt_handle", "externalptr")
  )
}

# The environment of a handle's fields.
opt_fields <- function(handle, kind, name, may_be_freed = FALSE) {
  if (!inherits(handle, paste0("ggml_", kind))) {
    refuse("handle", "Invalid %s pointer: `%s` is of the class <%s>.", kind, name, class(handle)[1])
  }
  fields <- attr(handle, "fields")
  if (length(fields) == 0 && !may_be_freed) refuse("handle", "Invalid %s pointer: `%s` has been freed.", kind, name)
  fields
}

free_opt_handle <- function(handle, kind, name) {
  if (!is.null(handle)) clear_environment(opt_fields(handle, kind, name, may_be_freed = TRUE))
  invisible()
}

#' @export
print.ggml_opt_handle <- function(x, ...) {
  writeLines(sprintf("<%s>%s", class(x)[1], if (length(attr(x, "fields")) == 0) " (freed)" else ""))
  invisible(x)
}

new_rates <- function(rate) {
  rates <- new_opt_handle("lr_state", list(adamw = 0, sgd = 0))
  ggml_opt_set_lr(rates, rate, rate)
  rates
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_opt_get_lr <- function(lr_ud) unlist(mget(c("adamw", "sgd"), opt_fields(lr_ud, "lr_state", "lr_ud")))

#' @rdname ggml_callback_early_stopping
#' @export
ggml_opt_set_lr <- function(lr_ud, adamw_lr = NA, sgd_lr = NA) {
  rates <- opt_fields(lr_ud, "lr_state", "lr_ud")
  given <- Filter(function(rate) !(is.atomic(rate) && isTRUE(is.na(rate))), list(adamw = adamw_lr, sgd = sgd_lr))
  list2env(Map(function(rate, name) in_f32(as_real(rate, paste0(name, "_lr"), 0, 1e38)), given, names(given)), rates)
  invisible()
}
