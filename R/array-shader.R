#' Turn a shader into a function of arrays
#'
#' The function binds its arguments in order, and then its result, which starts as zeros. All stay on the GPU. Each is
#' converted to the type that its binding declares, and is seen as a vector in R's order. None is recycled. A binding of
#' integers takes only whole numbers in its range, and a result of unsigned ones comes as doubles. Apart from that
#' check, the function is as lazy as any other of arrays. It works within [array_compile()].
#'
#' A device may allow as few as 65,535 workgroups along an axis. So a shader for large arrays needs a local size, as in
#' the example, or a second axis.
#'
#' With `gradient`, it also works within [array_grad()]. That function is given the arguments, and then the gradient of
#' the loss by the result. It returns the gradient by the one argument, or a list with one for each, in which `NULL`
#' stands for zero. It may call other shaders.
#' @inheritParams shaders
#' @param dim The extents of the result. The default is those of the first argument.
#' @param gradient A function, as above.
#' @param workgroup One to three numbers of workgroups. The default gives an invocation to each element of the result:
#'   all along x or, if the shader's local size has more axes, x for the first axis, y for the second and z for the
#'   rest.
#' @param push_constants A value for each scalar of the push constants. This, `dim` and `workgroup` may also be
#'   functions of the arguments, which should look only at their shapes.
#' @param device The GPU that runs the shader. The default is that of the first argument that is on one, or else the
#'   first Vulkan device.
#' @returns A function of arrays or plain numbers, which returns an array.
#' @seealso `vignette("shaders")`
#' @examples
#' cube <- "
#'   #version 450
#'   layout(local_size_x = 256) in;
#'   layout(binding = 0) buffer In { float x[]; };
#'   layout(binding = 1) buffer Out { float y[]; };
#'   void main() {
#'     uint i = gl_GlobalInvocationID.x;
#'     if (i < y.length()) y[i] = x[i] * x[i] * x[i];
#'   }
#' "
#' if (ggml_vulkan_available() && nzchar(Sys.which("glslc"))) {
#'   cubed <- array_shader(cube, gradient = function(x, cotangent) 3 * x^2 * cotangent)
#'   array_value_grad(function(x) sum(cubed(x)))(c(1, 2, 3))
#' }
#' @export
array_shader <- function(shader, dim = NULL, gradient = NULL, workgroup = NULL, spec_constants = NULL,
                         push_constants = NULL, device = NULL) {
  if (!is.null(gradient)) check_function(gradient, "gradient")
  settings <- list(
    spirv = as_spirv(shader), dim = dim, gradient = gradient, workgroup = workgroup, spec_constants = spec_constants,
    push_constants = push_constants, device = device
  )
  shader_handle(settings)
  function(...) run_shader(settings, list(...))
}

# A handle does not survive being saved, so a function holds only its SPIR-V.
shader_handle <- function(settings) {
  if (is.null(compiled$handles) || utils::numhash(compiled$handles) >= max_compiled) {
    compiled$handles <- utils::hashtab()
  }
  key <- settings[c("spirv", "spec_constants")]
  utils::gethash(compiled$handles, key) %or%
    utils::sethash(compiled$handles, key, checked(rs_array_shader_new(settings$spirv, settings$spec_constants)))
}

# Saved functions call this by its name, so that and its arguments must stay.
run_shader <- function(settings, arguments) {
  if (length(arguments) == 0) refuse("argument", "a shader needs at least one argument.")
  for (argument in Filter(Negate(is_numbers), arguments)) must_be("...", "numbers or arrays", argument)
  if (!ggml_vulkan_available()) refuse("device", "a shader needs a Vulkan device, and there is none.")
  inputs <- lapply(unname(arguments), as_array)
  devices <- vapply(inputs, array_device, "")
  inputs <- lapply(inputs, array_to, settings$device %or% c(devices[devices != "CPU"], "Vulkan0")[1])
  given <- lapply(settings[c("dim", "workgroup", "push_constants")], function(setting) {
    if (is.function(setting)) call_with(setting, inputs) else setting
  })
  dims <- given$dim %or% dims_of(inputs[[1]])
  forward <- function(inputs) {
    handle <- shader_handle(settings)
    integers <- lapply(0:length(inputs), function(binding) checked(rs_array_shader_integers(handle, binding)))
    inputs <- Map(as_signed, inputs, utils::head(integers, -1), seq_along(inputs))
    result <- checked(rs_array_shader(handle, inputs, dims, given$workgroup, given$push_constants))
    result <- from_signed(result, integers[[length(integers)]])
    if (length(dims) > 1) shaped(result, dims) else result
  }
  result <- forward(inputs)
  if (is.null(settings$gradient) || !any(vapply(inputs, has_gradient, NA))) {
    return(result)
  }
  run_custom(forward, function(inputs, cotangent) list(shader_shares(settings, inputs, cotangent)), list(inputs))
}

# The engine's integers are signed, so an unsigned one goes to a shader as that with the same bits. `integers` are the
# least that the binding holds and their number, if it holds any.
as_signed <- function(x, integers, position) {
  if (length(integers) == 0) {
    return(x)
  }
  x <- array_cast(x, "f64")
  message <- sprintf(
    "argument %d of the shader must have whole numbers from %.0f to %.0f.", position, integers[1], sum(integers) - 1
  )
  x <- required(x, x == trunc(x) & x >= integers[1] & x < sum(integers), message)
  x - (x >= integers[2] / 2) * integers[2]
}

from_signed <- function(x, integers) {
  if (length(integers) == 0 || integers[1] < 0) {
    return(x)
  }
  x <- array_cast(x, "f64")
  x + (x < 0) * integers[2]
}

shader_shares <- function(settings, inputs, cotangent) {
  parameters <- names(formals(args(settings$gradient)))
  if (!"..." %in% parameters && length(parameters) <= length(inputs)) {
    refuse("argument", "`gradient` must take each of the shader's arguments, and then the cotangent.")
  }
  shares <- call_with(settings$gradient, c(inputs, list(cotangent)))
  if (!is.list(shares)) shares <- list(shares)
  if (length(shares) != length(inputs)) {
    refuse("shape", "`gradient` must give a list with an element for each of the %d arguments.", length(inputs))
  }
  Map(shares, inputs, f = function(share, input) {
    is_rearranged <- length(share) == length(input) && length(dim(share)) > 1 && length(dim(input)) > 1 &&
      !identical(dim(share)[dim(share) > 1], dim(input)[dim(input) > 1])
    if (is_rearranged) {
      refuse("shape", "`gradient` gave %s for an argument of %s.", dims_text(dim(share)), dims_text(dim(input)))
    }
    share %or% numeric(length(input))
  })
}
