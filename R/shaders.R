#' Compile a shader, or put it in a graph
#'
#' Wherever a `shader` is taken, it may be GLSL text (one string, or its lines), the path of a GLSL or SPIR-V file, or
#' raw SPIR-V. GLSL needs the program `glslc`, on the `PATH` or under `VULKAN_SDK`. `vk_compile()` gives the SPIR-V,
#' which then runs on a machine without it. Compiled text is cached, unless it has an `#include`. Those are looked for
#' beside the file, or for text in the working directory.
#'
#' A shader is a compute shader for Vulkan 1.2. It sees its tensors as `buffer` blocks in set 0, with bindings numbered
#' from 0, and may see a manager's as [images][vk_image].
#' An index out of range harms nothing else. Constants are packed by the types that the shader declares.
#'
#' `ggml_shader_op()` makes a shader a node of an ordinary graph, which reads and writes the tensors where they are on
#' the GPU. It binds the `inputs`, which it must not write, and then the result, which starts as zeros. The graph needs
#' a Vulkan backend.
#' @param shader A shader.
#' @param ctx A [context][contexts].
#' @param inputs A list of tensors. The shader sees each as contiguous.
#' @param shape,type The extents and [type][types] of the result.
#' @param workgroup One to three numbers of workgroups. The default here is an invocation for each element of the
#'   result: all along x or, if the shader's local size has more axes, x for `ne0`, y for `ne1` and z for the rest.
#' @param spec_constants A value for each specialisation constant, in the order of their ids. With `NULL`, the shader's
#'   defaults stand.
#' @param push_constants A value for each scalar of the push constants, in the order of their declaration.
#' @returns `vk_compile()` returns a raw vector, and `ggml_shader_op()` a tensor.
#' @seealso [array_shader()] for arrays,
#'   [vk_objects] and [vk_sequences] for running shaders without a graph, and `vignette("shaders")`.
#' @name shaders
#' @examples
#' cube <- "
#'   #version 450
#'   layout(binding = 0) buffer In { float x[]; };
#'   layout(binding = 1) buffer Out { float y[]; };
#'   void main() { uint i = gl_GlobalInvocationID.x; y[i] = x[i] * x[i] * x[i]; }
#' "
#' if (ggml_vulkan_available() && nzchar(Sys.which("glslc"))) {
#'   ctx <- ggml_init()
#'   x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
#'   ggml_set_f32(x, 1:3)
#'   total <- ggml_sum(ctx, ggml_shader_op(ctx, cube, list(x), shape = 3))
#'   ggml_backend_graph_compute(ggml_vulkan_init(), ggml_build_forward_expand(ctx, total))
#'   ggml_get_f32(total)
#' }
NULL

#' @rdname shaders
#' @export
vk_compile <- function(shader) {
  spirv <- as_spirv(shader)
  checked(rs_vk_check_spirv(spirv))
  spirv
}

#' @rdname shaders
#' @export
ggml_shader_op <- function(ctx, shader, inputs, shape, type = GGML_TYPE_F32, workgroup = NULL, spec_constants = NULL,
                           push_constants = NULL) {
  checked(rs_shader_op(ctx, inputs, shape, type, shader_settings(shader, workgroup, spec_constants, push_constants)))
}

shader_settings <- function(shader, workgroup, spec_constants, push_constants) {
  list(as_spirv(shader), workgroup, spec_constants, push_constants)
}

as_spirv <- function(shader) {
  if (is.raw(shader)) return(shader)
  if (!is.character(shader) || length(shader) == 0 || anyNA(shader)) {
    must_be("shader", "GLSL text, the path of a file, or raw SPIR-V", shader)
  }
  # Any whole shader has more than one line, since `#version` takes one.
  if (length(shader) == 1 && !grepl("[\r\n]|^\\s*#version", shader, useBytes = TRUE)) return(read_shader(shader))
  compile_glsl(charToRaw(paste(enc2utf8(shader), collapse = "\n")), getwd(), "the shader")
}

max_shader_bytes <- 2^24
spirv_magic <- as.raw(c(0x03, 0x02, 0x23, 0x07))

read_shader <- function(path) {
  label <- encodeString(path, quote = '"')
  if (dir.exists(path) || file.access(path, 4) != 0) {
    refuse("argument", "`shader` is %.200s, which is neither a file that can be read nor GLSL text.", label)
  }
  size <- file.size(path)
  if (size > max_shader_bytes) {
    refuse("argument", "%s has %.0f bytes, but the limit is %.0f.", label, size, max_shader_bytes)
  }
  bytes <- readBin(normalizePath(path), "raw", size)
  if (identical(bytes[1:4], spirv_magic)) return(bytes)
  if (any(bytes == 0)) {
    refuse("argument", "%s is neither SPIR-V nor GLSL: it has zero bytes, as UTF-16 does. Save it as UTF-8.", label)
  }
  compile_glsl(bytes, dirname(normalizePath(path)), label)
}

find_glslc <- function() {
  sdk <- Sys.getenv("VULKAN_SDK")
  found <- Sys.which(c("glslc", if (nzchar(sdk)) file.path(sdk, c("bin", "Bin"), "glslc")))
  if (!any(nzchar(found))) {
    refuse("unsupported", paste(
      "compiling GLSL needs the program `glslc`, which is not on the PATH or under VULKAN_SDK. Install it with",
      "`apt install glslc`, `brew install shaderc` or the Vulkan SDK, or pass SPIR-V that was compiled elsewhere."
    ))
  }
  found[nzchar(found)][[1]]
}

# Holds `table`, the SPIR-V by source, and `handles`, the shaders of arrays by their SPIR-V.
compiled <- new.env()
max_compiled <- 256

# The source stays bytes, so a comment in any encoding does no harm. `label` names it in a message.
compile_glsl <- function(source, folder, label) {
  if (is.null(compiled$table) || utils::numhash(compiled$table) >= max_compiled) compiled$table <- utils::hashtab()
  spirv <- utils::gethash(compiled$table, source)
  if (!is.null(spirv)) return(spirv)

  files <- tempfile("shader", fileext = c(".comp", ".spv"))
  on.exit(unlink(files))
  lines <- strsplit(sub("^\ufeff", "", rawToChar(source), useBytes = TRUE), "\r\n?|\n", useBytes = TRUE)[[1]]
  writeLines(lines, files[1], useBytes = TRUE)
  arguments <- c("--target-env=vulkan1.2", "-I", folder, "-o", files[2], files[1])
  output <- suppressWarnings(system2(find_glslc(), shQuote(arguments), stdout = TRUE, stderr = TRUE))
  if (!is.null(attr(output, "status"))) {
    refuse("argument", "%s does not compile:\n%s", label, with_source_lines(output, files[1], lines))
  }
  spirv <- readBin(files[2], "raw", file.size(files[2]))
  if (!any(grepl("^\\s*#\\s*include", lines, useBytes = TRUE))) utils::sethash(compiled$table, source, spirv)
  spirv
}

# The compiler's first messages, each followed by the line that it is about.
with_source_lines <- function(output, file, lines) {
  printable <- function(text) iconv(text, "UTF-8", "UTF-8", sub = "byte")
  output <- utils::head(printable(output), 10)
  rest <- substring(output, nchar(file) + 2)
  ours <- startsWith(output, file)
  number <- strtoi(sub(":.*", "", rest), 10)
  shown <- sprintf("line %s\n  %d | %s", rest, number, trimws(printable(lines[match(number, seq_along(lines))])))
  paste(ifelse(ours, ifelse(number %in% seq_along(lines), shown, trimws(rest)), output), collapse = "\n")
}
