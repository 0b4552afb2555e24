# Saying where in the user's code a trace failed, or a NaN was made.

# The last `call` that the user's own code has made and that is still under way, if any, and the `caller` that made it,
# unless that is the traced function itself. The user's code is that of no package, or of the traced function's.
users_call <- function() {
  frames <- seq_len(sys.nframe())
  is_users <- function(frame) {
    home <- topenv(sys.frame(frame))
    is_ours <- identical(home, environment(users_call)) || !is.null(sys.frame(frame)[[".arguments"]])
    frame > scope$first_frame && !is_ours &&
      (!isNamespace(home) || any(vapply(scope$home, identical, NA, home)))
  }
  users <- Filter(is_users, frames)
  parents <- sys.parents()
  # The frames of eval() share their environment with the code that they run.
  made <- max(0, frames[parents %in% users & !frames %in% users])
  caller <- if (made > max(0, users)) parents[made] else max(0, users)
  list(
    call = if (made > max(0, users)) as_called(sys.call(made), sys.frame(made)),
    caller = if (caller > 0) sys.call(caller), definition = if (caller > 0) sys.function(caller),
    source = attr(sys.call(max(made, max(0, users) + 1)), "srcref")
  )
}

# A method of a group is called by its own name, and not by that of its generic.
as_called <- function(call, frame) {
  generic <- get0(".Generic", frame, inherits = FALSE)
  if (is.character(generic)) call[[1]] <- as.name(generic)
  call
}

# The text of rewritten code, as the user wrote it. Values are left out, since an array may have none.
code_text <- function(code) {
  without_values <- function(code) {
    if (is.call(code)) {
      return(as.call(lapply(code, without_values)))
    }
    if (is_array(code) || is.function(code) || (is.vector(code) && length(code) > 1)) quote(.) else code
  }
  text <- deparse1(without_values(as_original(code)))
  if (nchar(text) > 100) paste0(substr(text, 1, 97), "...") else text
}

# The name that the user's workspace has for a function that has been lifted, if any.
global_name <- function(f) {
  is_it <- function(name) {
    !bindingIsActive(name, globalenv()) && identical(gethash(scope$functions, globalenv()[[name]]), f)
  }
  if (!is.null(f)) Find(is_it, names(globalenv()))
}

# Such as "`runmed(x, 3)` in `smooth()` (model.R:12)".
place_text <- function(place) {
  caller <- place$caller
  is_root <- is.null(caller) || identical(caller[[1]], quote(eval)) || ".arguments" %in% all.vars(caller)
  name <- if (is_root) global_name(place$definition) else code_text(caller[[1]])
  within <- if (is.null(name)) "the traced code" else sprintf("`%s()`", name)
  text <- if (is.null(place$call)) within else sprintf("`%s` in %s", code_text(place$call), within)
  if (is.null(place$source)) {
    return(text)
  }
  file <- basename(attr(place$source, "srcfile")$filename)
  sprintf("%s (line %d%s)", text, place$source[1], if (isTRUE(nzchar(file))) paste(" of", file) else "")
}

# An error of the class `ggml_error_trace`, with its place and a remedy.
blamed <- function(condition) {
  place <- users_call()
  remedy <- if (grepl("gradient", condition$message, fixed = TRUE)) {
    "give the function a derivative with `array_custom()`, or pass it `array_constant()` if no gradient is wanted"
  } else {
    paste(
      "branch with `array_if()` or `array_where()`, keep data that never changes out of the arguments,",
      "or run the function on the host with `array_custom()`"
    )
  }
  condition$message <- sprintf(
    "%s cannot be traced, since %s Use the functions of `?array_functions`, %s.",
    place_text(place), condition$message, remedy
  )
  condition
}

finds_nan <- function() {
  option <- getOption("ggmlrs.find_nan")
  !is.null(option) && isTRUE(option)
}

# Numbers the place of the operation that is about to be recorded.
note_site <- function() {
  scope$sites[[length(scope$sites) + 1]] <- users_call()
  rs_trace_site(length(scope$sites))
}

check_for_nan <- function(result) {
  origin <- if (scope$finds_nan && !is_tracing()) checked(rs_trace_origin_of_nan(result))
  if (!is.null(origin)) {
    place <- place_text(scope$sites[[origin$site]])
    what <- if (origin$is_backward) paste("the gradient of", place) else place
    text <- sprintf("%s made the first NaN, in the operation `%s`.", what, origin$operation)
    stop(errorCondition(text, class = c("ggml_error_nan", "ggml_error")))
  }
}
