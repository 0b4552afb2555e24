#' An objective for optim() and nlminb()
#'
#' Turns a function of parameters into the three that optimisers take: its value, its gradient and its Hessian. They
#' take plain doubles and give plain doubles.
#'
#' `f` is ordinary R, as for [array_grad()]. It is [compiled][array_compile], so variables outside it keep the values
#' that they had at the first call. If it cannot be compiled, as when it prints a value, or keeps going other ways, it
#' is traced at each call instead. The value and the gradient are computed together, and are kept for the last point.
#' @param f A function that returns one number, or a list that begins with it.
#' @param ... Further arguments for `f`, such as the data. They are passed as they are.
#' @param type,device Those of the parameters, as for [ggml_array()]. Plain data goes with them. Name those of data
#'   that is on a GPU, or one without doubles will have to send it to the CPU at each call.
#' @returns A list of the functions `fn`, `gr` and `he`. Each takes the parameters, as a vector or a nested list. `gr`
#'   gives the same structure, and `he` a matrix.
#' @examples
#' minus_log_lik <- function(p, y) -sum(dweibull(y, exp(p[1]), exp(p[2]), log = TRUE))
#' objective <- array_objective(minus_log_lik, y = airquality$Wind)
#' fit <- nlminb(c(0, 2), objective$fn, objective$gr, objective$he)
#' rbind(estimate = fit$par, se = sqrt(diag(solve(objective$he(fit$par)))))
#' @export
array_objective <- function(f, ..., type = "f64", device = "cpu") {
  check_function(f)
  ggml_array(0, type, device)
  problem <- list2env(list(f = f, others = list(...), type = type, device = device), parent = emptyenv())
  list(
    fn = function(par) run_objective(problem, "fn", par),
    gr = function(par) run_objective(problem, "gr", par),
    he = function(par) run_objective(problem, "he", par)
  )
}

# Saved functions call this by its name, so that, its arguments and the fields of `problem` must stay.
run_objective <- function(problem, what, par) {
  cache <- cache_of(problem)
  if (is.null(cache$hessian)) list2env(objective_functions(problem), cache)
  if (what == "he") {
    return(plain(cache$hessian(on_device(par, problem))))
  }
  if (is.null(cache$last) || !identical(par, cache$last$par)) {
    # An optimiser may write the next point over the vector that it passed, so this keeps a copy.
    copy <- map_leaves(par, is_numbers, function(leaf) plain(leaf) + 0)
    cache$last <- list(par = copy, numbers = as.double(cache$value_and_slopes(on_device(copy, problem))))
  }
  numbers <- cache$last$numbers
  if (what == "fn") numbers[1] else with_leaves(par, is_given, cut_like(numbers[-1], leaves_of(par, is_given)))
}

objective_functions <- function(problem) {
  loss <- function(parameters) call_traced(problem$f, c(list(parameters), problem$others))
  value_and_slopes <- function(parameters) {
    both <- value_and_gradient(loss, list(parameters))
    value <- as_loss(if (is.list(both$value)) both$value[[1]] else both$value)
    joined(c(list(value), leaves_of(both$gradient, is_given)))
  }
  lapply(list(value_and_slopes = value_and_slopes, hessian = array_hessian(loss)), compiled_if_possible)
}

on_device <- function(parameters, problem) {
  moved <- function(leaf) ggml_array(leaf + 0, problem$type, problem$device)
  if (is.double(parameters)) {
    return(moved(parameters))
  }
  with_leaves(parameters, is_given, lapply(numbers_in(parameters, "par"), moved))
}

# Tracing again and again costs more than not compiling.
max_objective_traces <- 8

compiled_if_possible <- function(f) {
  force(f)
  state <- new.env(parent = emptyenv())
  state$is_eager <- FALSE
  function(parameters) {
    if (state$is_eager || sum(cache_of(state)$count) >= max_objective_traces) {
      return(f(parameters))
    }
    or_else(run_compiled(f, state, list(parameters)), "ggml_error_trace", {
      result <- f(parameters)
      state$is_eager <- TRUE
      result
    })
  }
}
