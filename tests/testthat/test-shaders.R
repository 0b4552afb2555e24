test_that("text, lines, files and SPIR-V give the same shader", {
  skip_without_glslc()
  spirv <- vk_compile(add_one)
  expect_identical(spirv[1:4], as.raw(c(3, 2, 0x23, 7)))
  text <- paste(add_one, collapse = "\n")
  expect_identical(vk_compile(paste0("\n  ", text)), spirv)
  expect_identical(vk_compile(spirv), spirv)

  withr::local_dir(withr::local_tempdir())
  dir.create("a $(folder) '%s'")
  saved <- list(
    plain = charToRaw(text), compiled = spirv, windows = charToRaw(gsub("\n", "\r\n", text)),
    marked = c(as.raw(c(0xEF, 0xBB, 0xBF)), charToRaw(text)), latin1 = c(charToRaw(paste(text, "// caf")), as.raw(0xE9))
  )
  for (name in names(saved)) {
    path <- file.path("a $(folder) '%s'", name)
    writeBin(saved[[name]], path)
    expect_identical(vk_compile(path), spirv, label = name)
  }
  writeBin(iconv(text, "UTF-8", "UTF-16", toRaw = TRUE)[[1]], "wide.comp")
  expect_refusals(list(
    list(vk_compile("wide.comp"), "argument", "Save it as UTF-8"),
    list(vk_compile("absent.comp"), "argument", "neither a file"),
    list(vk_compile("."), "argument", "neither a file"),
    list(vk_compile(NULL), "argument", "must be GLSL text")
  ))
})

test_that("an include is found beside its file, and read afresh each time", {
  skip_without_glslc()
  folder <- withr::local_tempdir()
  writeLines(glsl(c(a = "float"), "a[i] = value;", '#include "value.glsl"'), file.path(folder, "main.comp"))
  with_value <- function(value) {
    writeLines(sprintf("const float value = %d;", value), file.path(folder, "value.glsl"))
    vk_compile(file.path(folder, "main.comp"))
  }
  expect_false(identical(with_value(1), with_value(2)))
})

test_that("a compile error shows the line", {
  skip_without_glslc()
  broken <- glsl(c(a = "float"), "a[i] = missing; // 100%s")
  expect_refusals(list(
    list(vk_compile(broken), "argument", "line 6: error: 'missing'"),
    list(vk_compile(broken), "argument", "6 | a[i] = missing; // 100%s")
  ))
})

test_that("without glslc, cached text and SPIR-V still work, and the error says how to get it", {
  mgr <- new_manager()
  spirv <- vk_compile(add_one)
  sdk <- withr::local_tempdir()
  for (folder in c("bin", "empty")) dir.create(file.path(sdk, folder))
  file.symlink(Sys.which("glslc"), file.path(sdk, "bin"))
  withr::local_envvar(PATH = file.path(sdk, "empty"), VULKAN_SDK = NA)
  expect_identical(vk_compile(add_one), spirv)
  expect_true(vk_is_init(vk_algorithm(mgr, vk_tensor(mgr, 1), spirv)))
  fresh <- c(add_one, paste("//", basename(sdk)))
  expect_refusals(list(list(vk_compile(fresh), "unsupported", "apt install glslc")))
  withr::local_envvar(VULKAN_SDK = sdk)
  expect_identical(vk_compile(fresh), spirv)
})

test_that("bytes that are not whole SPIR-V are refused", {
  skip_without_glslc()
  spirv <- vk_compile(multiply)
  expect_refusals(
    list(list(vk_compile(as.raw(1:64)), "argument", "not SPIR-V"), list(vk_compile(raw()), "argument", "not SPIR-V"))
  )
  refused <- function(bytes) tryCatch(is.null(vk_compile(spirv[1:bytes])), ggml_error_argument = function(e) TRUE)
  expect_true(all(vapply(seq(2, length(spirv) - 1, by = 2), refused, NA)))
})

test_that("a shader is a node of a graph, and stays on its device", {
  skip_without_glslc()
  gpu <- open_gpu()
  a <- matrix(ripple(c(30, 7)), 30)
  b <- matrix(ripple(c(7, 30), 1), 7)
  ctx <- ggml_init(no_alloc = TRUE)
  x <- new_on(gpu, a)
  shader <- glsl(
    c(a = "float", b = "float", c = "float"), "if (i < c.length()) c[i] += a[i] * b[i] + shift;",
    "layout(local_size_x = 64) in; layout(push_constant) uniform P { float shift; };"
  )
  inputs <- list(ggml_neg(ctx, x), ggml_transpose(ctx, new_on(gpu, b)))
  y <- ggml_sum_rows(ctx, ggml_shader_op(ctx, shader, inputs, dim(a), push_constants = 0.5))
  graph <- ggml_build_forward_expand(ctx, y)
  sched <- ggml_backend_sched_new(list(gpu))
  for (factor in 1:2) {
    ggml_set_f32(x, factor * a)
    ggml_backend_sched_graph_compute(sched, graph)
    expect_values(ggml_get_f32(y), colSums(0.5 - factor * a * t(b)))
  }
  expect_identical(ggml_backend_sched_get_n_splits(sched), 1L)
  expect_refusals(list(
    list(ggml_graph_compute(ctx, graph), "unsupported", "needs a Vulkan backend"),
    list(ggml_shader_op(ctx, multiply, list(x), 4), "argument", "3 bindings"),
    list(ggml_shader_op(ctx, glsl(c(a = "float", b = "float"), "a[i] = 1;"), list(x), 4), "argument", "an input"),
    list(ggml_shader_op(ctx, add_one, list(), 0), "shape", "empty")
  ))
})

test_that("by default, workgroups of several axes cover the result", {
  skip_without_glslc()
  body <- "uvec3 p = gl_GlobalInvocationID; if (p.x < 20 && p.y < 11) a[p.x + 20 * p.y + 220 * p.z] = 1;"
  shader <- glsl(c(a = "float"), body, "layout(local_size_x = 8, local_size_y = 8) in;")
  got <- compute_on(open_gpu(), function(ctx) ggml_shader_op(ctx, shader, list(), c(20, 11, 3)), list())
  expect_identical(c(got$values), rep(1, 660))
})

test_that("the vignette draws the Mandelbrot set", {
  new_manager()
  path <- test_path("..", "..", "vignettes", "shaders.Rmd")
  skip_if_not(file.exists(path), "needs the sources")
  lines <- readLines(path)
  fences <- cumsum(startsWith(lines, "```"))
  withr::local_pdf(NULL)
  page <- new.env()
  # The first chunk only sets knitr's options.
  eval(parse(text = lines[fences %% 2 == 1 & fences > 1 & !startsWith(lines, "```")]), page)
  expect_equal(page$area, 1.51, tolerance = 0.01)

  point <- outer(page$whole[1] + page$whole[3] * 0:399, 1i * (page$whole[2] + page$whole[3] * 0:399), "+")
  z <- steps <- 0 * Re(point)
  for (step in 1:12) {
    steps <- steps + (Mod(z) <= 2)
    z <- ifelse(Mod(z) <= 2, z^2 + point, z)
  }
  # F32 may put a point on the very edge a step out.
  expect_lt(mean(pmin(page$render(page$whole), 12) != steps), 1e-4)
})
