# Cholesky factors, systems of equations and determinants.

solver_versions <- function() {
  list(
    chol2inv = for_matrices(inverse_from_cholesky), solve.default = for_matrices(solved_system),
    backsolve = for_matrices(back_solved), forwardsolve = for_matrices(forward_solved)
  )
}

#' @export
chol.ggml_array <- function(x, pivot = FALSE, ...) {
  if (!isFALSE(pivot) || is_foreign(x)) {
    return(chol(plain(x), pivot = pivot, ...))
  }
  x <- as_square(x, "x")
  root <- solved_accurately(list(x), function(x) {
    root <- linear_op("cholesky", x)
    is_positive <- root[length(root)] > 0
    fail <- function() {
      # Whether a missing value is an error depends on the LAPACK that R has.
      if (truth_of(any(is.na(x)))) {
        return(check_in_base(chol(plain(x, TRUE))))
      }
      order <- first_failure(diagonal_of(root) > 0)
      refuse("argument", "the leading minor of order %d is not positive definite.", order)
    }
    list(
      value = root, rcond = function() triangular_rcond(root, TRUE)^2,
      checked = function() required(root, is_positive, "the matrix of `chol()` is not positive definite.", fail)
    )
  })
  shaped(root, dim(x), dimnames(x))
}

# `finish` is applied to the solution before that is rounded.
solved_triangular <- function(x, b, is_upper, finish = identity) {
  solved_accurately(list(x, b), function(x, b) {
    value <- finish(linear_op("solve_triangular", x, b, setting = is_upper))
    is_regular <- is.na(diagonal_of(x)) | diagonal_of(x) != 0
    fail <- function() refuse("argument", "singular matrix: first zero in diagonal [%d].", first_failure(is_regular))
    list(
      value = value, rcond = function() triangular_rcond(x, is_upper),
      checked = function() required(value, is_regular, "singular matrix: its diagonal has a zero.", fail)
    )
  })
}

leading_square <- function(x, side) if (all(dim(x) == side)) x else x[seq_len(side), seq_len(side), drop = FALSE]

identity_like <- function(x) linear_op("identity", as_array(x))

inverse_from_cholesky <- function(x, size = NCOL(x), LINPACK = FALSE) { # nolint: object_name.
  force(size)
  x <- matrix_operand(x, "x")
  x <- leading_square(x, as_whole(size, "size", 1, min(dim(x))))
  solved_triangular(x, identity_like(x), TRUE, function(inverse) array_product(inverse, NULL, c(FALSE, TRUE)))
}

back_solved <- function(r, x, k = ncol(r), upper.tri = TRUE, transpose = FALSE) { # nolint: object_name.
  r <- matrix_operand(r, "r")
  b <- matrix_operand(x, "x")
  k <- as_whole(k, "k", 1, min(dim(r), nrow(b)))
  transpose <- as_flag(transpose, "transpose")
  r <- leading_square(r, k)
  if (nrow(b) > k) b <- b[seq_len(k), , drop = FALSE]
  solution <- solved_triangular(if (transpose) t(r) else r, b, xor(as_flag(upper.tri, "upper.tri"), transpose))
  if (is.matrix(x)) solution else flattened(solution)
}

forward_solved <- function(l, x, k = ncol(l), upper.tri = FALSE, transpose = FALSE) { # nolint: object_name.
  back_solved(l, x, k, upper.tri, transpose)
}

# A function that solves with the results of the elimination of `a`.
solver_of <- function(a, lu) function(b, transposed) linear_op("solve", a, lu[[1]], lu[[2]], b, setting = transposed)

# Iterative refinement of a solution in F32, with residuals in double. It gives NULL if the corrections stop halving
# before they are small. A singular system would settle for a `b` in its range, so a probe is solved for as well.
refine <- function(a, b, solve_with) {
  wanted <- seq_len(ncol(b))
  # Each step converts `a` again, which takes less time than keeping a copy of twice its size.
  in_double <- function() in_type(list(a, b), "f64")
  sides <- call_with(function(a, b) cbind(b, probe_for(a)), in_double())
  solution <- array_cast(solve_with(array_cast(sides, "f32"), FALSE), "f64")
  last <- array_max(abs(solution), 1)
  repeat {
    residual <- sides - product_of_two(in_double()[[1]], solution)
    correction <- solve_with(array_cast(residual, "f32"), FALSE)
    solution <- solution + correction
    size <- array_max(abs(correction), 1)
    has_settled <- size <= 2^-23 * array_max(abs(solution), 1)
    if (isTRUE(truth_of(has_settled, list(solution, size)))) {
      return(array_cast(solution[, wanted, drop = FALSE], "f32"))
    }
    if (!isTRUE(truth_of(has_settled | size < last / 2))) {
      return(NULL)
    }
    last <- size
  }
}

#' @export
solve.ggml_array <- function(a, b, ...) {
  solver <- for_matrices(solved_system)(solve.default)
  if (missing(b)) solver(a, ...) else solver(a, b, ...)
}

solved_system <- function(a, b, tol = .Machine$double.eps, ...) {
  a <- as_square(a, "a")
  if (missing(b)) b <- shaped(identity_like(a), dim(a), if (!is.null(rownames(a))) list(NULL, rownames(a)))
  sides <- matrix_operand(b, "b")
  if (ncol(sides) == 0) refuse("shape", "there is no right-hand side in `b`.")
  if (nrow(sides) != nrow(a)) {
    refuse("shape", "`b` (%d x %d) must be compatible with `a` (%d x %3$d).", nrow(sides), ncol(sides), nrow(a))
  }
  if (!is.numeric(tol) || length(tol) != 1) must_be("tol", "one number", tol)
  # The estimate may be too large, so base R decides near its limit.
  doubtful_rcond <- 100 * max(tol, 0)
  solution <- solved_accurately(list(a, sides), least_rcond = max(least_single_rcond, doubtful_rcond), function(a, b) {
    lu <- linear_op("lu", a)
    solve_with <- solver_of(a, lu)
    value <- solve_with(b, FALSE)
    delayedAssign("estimate", rcond_of_factors(a, solve_with))
    rcond <- function() estimate
    ask_base <- function() check_in_base(solve(plain(a, TRUE), numeric(nrow(a)), tol = tol))
    refined <- function(a, b) {
      if (isTRUE(truth_of(rcond() >= doubtful_rcond))) refine(a, b, solve_with)
    }
    if_regular <- function() {
      is_regular <- rcond() > (if (is_abstract(a)) max(tol, 0) else doubtful_rcond)
      required(value, is_regular, "the system of `solve()` is computationally singular.", ask_base)
    }
    c(
      list(value = value, rcond = rcond, checked = if_regular),
      if (16 * ncol(b) <= nrow(a)) list(refined = refined, factors = lu)
    )
  })
  if (!is.matrix(b) && !is.data.frame(b)) {
    return(`names<-`(flattened(solution), colnames(a)))
  }
  labels <- list(colnames(a), colnames(sides))
  shaped(solution, dim(sides), if (!is.null(unlist(labels))) labels)
}

#' @export
determinant.ggml_array <- function(x, ...) determinant_of(x, ...)

#' @export
determinant.ggml_sparse <- function(x, ...) determinant_of(densified(x), ...)

determinant_of <- function(x, logarithm = TRUE, ...) {
  if (is_foreign(x) || !is.matrix(x) || length(x) == 0) {
    return(determinant(plain(x, TRUE), logarithm, ...))
  }
  logarithm <- as_flag(logarithm, "logarithm")
  parts <- solved_accurately(list(as_square(x, "x")), keeps_doubles = TRUE, function(a) {
    lu <- linear_op("lu", a)
    value <- list(linear_op("log_determinant", a, lu[[1]], lu[[2]]), linear_op("determinant_sign", lu[[1]], lu[[2]]))
    # The error of a small one in F32 would show in a determinant that is a whole number.
    list(value = value, rcond = function() if (nrow(a) > max_small_side) rcond_of_factors(a, solver_of(a, lu)) else 0)
  })
  modulus <- flattened(in_type(parts[1], "f64")[[1]])
  modulus <- `attr<-`(if (logarithm) modulus else exp(modulus), "logarithm", logarithm)
  structure(list(modulus = modulus, sign = array_cast(flattened(parts[[2]]), "integer")), class = "det")
}
