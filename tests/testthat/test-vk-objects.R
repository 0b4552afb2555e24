run_once <- function(mgr, algo, tensors, ...) {
  vk_eval(record_all(vk_sequence(mgr), vk_dispatch(algo, ...), vk_sync_local(tensors)))
  lapply(c(tensors), vk_data)
}

test_that("destroying a manager destroys its children, and destroying a child nothing else", {
  mgr <- new_manager()
  a <- vk_tensor(mgr, 1)
  children <- list(vk_sequence(mgr), vk_sequence(mgr), vk_sequence(mgr, "named"), a, vk_algorithm(mgr, a, add_one))
  vk_destroy(children[[1]])
  expect_identical(vapply(c(children, mgr), vk_is_init, NA), c(FALSE, rep(TRUE, 5)))
  vk_destroy(mgr)
  expect_identical(vapply(c(children, mgr), vk_is_init, NA), rep(FALSE, 6))
  expect_silent(lapply(c(children, mgr), vk_destroy))
  expect_refusals(list(
    list(vk_data(a), "handle", "destroyed"), list(vk_sequence(mgr), "handle", "destroyed"),
    list(vk_destroy(ggml_init()), "handle", "a manager, or")
  ))
})

test_that("a dropped manager lives on for its children", {
  mgr <- new_manager()
  a <- vk_tensor(mgr, 1:2)
  seq <- record_all(vk_sequence(mgr), vk_dispatch(vk_algorithm(mgr, a, add_one)), vk_sync_local(a))
  rm(mgr)
  gc()
  vk_eval(seq)
  expect_identical(vk_data(a), c(2, 3))
})

test_that("tensors hold each type exactly", {
  mgr <- new_manager()
  cases <- list(
    f32 = list("float", c(0.5, -2^24)), f64 = list("double", c(2^50 + 0.25, -1e300)),
    i32 = list("int", c(-2147483647L, 2147483646L)), u32 = list("uint", c(0, 2^32 - 2))
  )
  if (!"f64" %in% gpu_features()) cases$f64 <- NULL
  for (type in names(cases)) {
    a <- vk_tensor(mgr, cases[[type]][[2]], type)
    algo <- vk_algorithm(mgr, a, glsl(c(a = cases[[type]][[1]]), "a[i] += 1;"))
    expect_identical(run_once(mgr, algo, a), list(cases[[type]][[2]] + 1L))
  }
  expect_identical(vk_data(vk_tensor(mgr, c(NA, NaN))), c(NA, NaN))
  expect_refusals(list(
    list(vk_tensor(mgr, -1, "u32"), "argument", "whole numbers from 0"),
    list(vk_tensor(mgr, NA, "i32"), "argument", "NA"),
    list(vk_tensor(mgr, numeric()), "argument", "at least one"),
    list(vk_tensor(mgr, 1, "f16"), "argument", "`type` must be"),
    list(vk_tensor(mgr, factor(10)), "argument", "<factor>"),
    list(vk_tensor(mgr, "1"), "argument", "numeric vector")
  ))
  expect_error(vk_data(a) <- 1:3, "does not match", class = "ggml_error_shape")
})

test_that("constants are packed by their declared types", {
  mgr <- new_manager()
  skip_if_not("f64" %in% gpu_features(), "needs doubles")
  shader <- glsl(
    c(a = "double"),
    "a[0] = on ? s : -s; a[1] = n; a[2] = u; a[3] = v.z; a[4] = d; a[5] = m[1][0]; a[6] = k[1];",
    c(
      "layout(constant_id = 7) const int n = 5; layout(constant_id = 0) const float s = 1;",
      "layout(constant_id = 3) const bool on = true;",
      "layout(push_constant) uniform P { uint u; vec3 v; double d; mat2 m; int k[2]; };"
    )
  )
  a <- vk_tensor(mgr, numeric(7), "f64")
  pushed <- c(4e9, 1, 2, 3, pi, 11, 12, 13, 14, -1, -2)
  algo <- vk_algorithm(mgr, a, shader, workgroup = 1, spec_constants = c(0.5, 0, -9), push_constants = pushed)
  expect_identical(run_once(mgr, algo, a)[[1]], c(-0.5, -9, 4e9, 3, pi, 13, -2))
  expect_identical(run_once(mgr, algo, a, push_constants = 1:11)[[1]], c(-0.5, -9, 1, 4, 5, 8, 11))
  vk_rebuild(algo, a, shader, workgroup = 1, push_constants = pushed)
  expect_identical(run_once(mgr, algo, a)[[1]][1:3], c(1, 5, 4e9))
  expect_refusals(list(
    list(vk_algorithm(mgr, a, shader), "argument", "has 0 values, but the shader declares 11"),
    list(vk_algorithm(mgr, a, shader, 1, 1:2, pushed), "argument", "has 2 values, but the shader declares 3"),
    list(vk_algorithm(mgr, a, shader, 1, NULL, -pushed), "argument", "u32 holds whole numbers"),
    list(vk_algorithm(mgr, a, shader, 1, c(n = 1, on = 1, s = 1), pushed), "argument", "`n` in the place of `s`"),
    list(vk_dispatch(algo, c(d = 1, 2:11)), "argument", "`d` in the place of `u`"),
    list(vk_dispatch(algo, 1), "argument", "declares 11")
  ))
})

test_that("an algorithm that does not fit its shader or its device is refused", {
  mgr <- new_manager()
  a <- vk_tensor(mgr, 1:3)
  with_head <- function(head, body = "a[i] = 1;") glsl(c(a = "float"), body, head)
  sized <- function(len) {
    with_head(sprintf("layout(constant_id = 0) const int n = 4; shared float s[%s];", len), "s[i] = 1; a[i] = s[0];")
  }
  hoard <- with_head("shared float s[1 << 22];", "s[i] = 1; a[i] = s[0];")
  expect_refusals(list(
    list(vk_algorithm(mgr, list(a, a), multiply), "argument", "3 bindings, but `tensors` has 2"),
    list(vk_algorithm(mgr, list(a, a), add_one), "argument", "1 bindings, but `tensors` has 2"),
    list(vk_algorithm(mgr, vk_tensor(mgr, 1, "f64"), add_one), "argument", "holds f32, but its tensor holds f64"),
    list(vk_algorithm(mgr, a, add_one, workgroup = 0), "argument", "`workgroup` is 0"),
    list(vk_algorithm(mgr, a, add_one, workgroup = c(1, 2^31)), "argument", "allows from 1"),
    list(
      vk_algorithm(mgr, a, with_head("layout(local_size_x = 1024, local_size_y = 64) in;")), "unsupported", "allows"
    ),
    list(vk_algorithm(mgr, a, glsl(c(a = "int"), "a[i] *= 2;")), "argument", "holds i32, but its tensor holds f32"),
    list(vk_algorithm(mgr, a, sized("n > 2 ? n : 2"), spec_constants = 1e6), "unsupported", "shared memory"),
    list(vk_algorithm(mgr, a, sized("n >> 1"), spec_constants = 1), "argument", "a length from 1"),
    list(
      vk_algorithm(mgr, a, with_head("", "float s[1 << 20]; s[i] = 1; a[i] = s[0];")), "unsupported", "local variables"
    ),
    list(vk_algorithm(mgr, a, hoard), "unsupported", "shared memory"),
    list(
      vk_algorithm(mgr, a, with_head("layout(binding = 1) uniform U { float u; };")), "unsupported", "`buffer` block"
    )
  ))
})

test_that("workgroups run along three axes, and an access beyond a tensor harms nothing", {
  mgr <- new_manager()
  tensors <- lapply(list(rep(7, 24), numeric(24), rep(7, 24)), vk_tensor, mgr = mgr)
  body <- "uvec3 p = gl_GlobalInvocationID; a[p.x + 2 * p.y + 6 * p.z] = p.x + 10 * p.y + 100 * p.z;"
  algo <- vk_algorithm(mgr, tensors[2], glsl(c(a = "float"), body), workgroup = 2:4)
  expect_identical(run_once(mgr, algo, tensors)[[2]], c(outer(outer(0:1, 10 * 0:2, "+"), 100 * 0:3, "+")))
  wild <- vk_algorithm(mgr, tensors[2], glsl(c(a = "float"), "a[i] = 1; a[i * 100003] = 1;"), workgroup = 20000)
  expect_identical(run_once(mgr, wild, tensors), list(rep(7, 24), rep(1, 24), rep(7, 24)))
})

test_that("an index beyond a shared or local array counts as 0", {
  mgr <- new_manager()
  a <- vk_tensor(mgr, c(1e8, -5, 2, 0), "i32")
  body <- c(
    "int own[4] = {1, 2, 3, 4}; ivec3 v = ivec3(10, 20, 30); bins[0].count[0] = 0;",
    "atomicAdd(bins[a[0]].count[a[1]], 100); a[3] = bins[0].count[0] + own[a[0]] + v[a[1]] + 1000 * own[a[2]];"
  )
  shader <- glsl(c(a = "int"), body, "struct Bin { float other; int count[3]; }; shared Bin bins[64];")
  expect_identical(run_once(mgr, vk_algorithm(mgr, a, shader, workgroup = 1), a)[[1]][4], 3111L)
})

image_shader <- function(format, body) {
  prefix <- c(f = "", i = "i", ui = "u")[[sub(".*32", "", format)]]
  bindings <- sprintf("layout(binding = %d, %s) uniform %simage2D %s;", 0:1, format, prefix, c("from", "to"))
  c("#version 450", bindings, "void main() { ivec2 at = ivec2(gl_GlobalInvocationID.xy);", body, "}")
}

test_that("a shader reads and writes images, also out of range", {
  mgr <- new_manager()
  body <- c(
    "imageStore(to, at, imageLoad(from, ivec2(imageSize(from).x - 1 - at.x, at.y)));",
    "imageStore(to, at + 9999, imageLoad(from, at - 9999));"
  )
  for (case in list(list("r32f", 1, "f32"), list("rg32i", 2, "i32"), list("rgba32ui", 4, "u32"))) {
    pixels <- drop(array(seq_len(15 * case[[2]]), c(case[[2]], 5, 3)))
    images <- lapply(list(pixels, 0 * pixels), vk_image, mgr = mgr, type = case[[3]])
    algo <- vk_algorithm(mgr, images, image_shader(case[[1]], body))
    vk_eval(record_all(vk_sequence(mgr), vk_dispatch(algo), vk_sync_local(images)))
    expect_equal(vk_data(images[[2]]), if (case[[2]] == 1) pixels[5:1, ] else pixels[, 5:1, ])
  }
})

test_that("images are synced, and copied to and from tensors", {
  mgr <- new_manager()
  images <- replicate(3, vk_image(mgr, numeric(12), 2, 3, 2))
  between <- vk_tensor(mgr, numeric(12))
  vk_data(images[[1]]) <- 1:12
  vk_eval(record_all(
    vk_sequence(mgr), vk_sync_device(images[1]), vk_copy(images[1], between), vk_copy(between, images[2]),
    vk_copy(images[2:3]), vk_sync_local(images[3])
  ))
  expect_equal(vk_data(images[[3]]), array(1:12, c(2, 2, 3)))
  expect_output(print(images[[1]]), "rg32f image [2 x 3]", fixed = TRUE)
  shader <- image_shader("r32f", "imageStore(to, at, imageLoad(from, at));")
  expect_refusals(list(
    list(vk_image(mgr, 1:6, 1, 2, 3), "argument", "1, 2 or 4"),
    list(vk_image(mgr, 1:5, 2, 3), "shape", "has 6"),
    list(vk_image(mgr, 1:6, 2, 3, type = "f64"), "argument", "`type`"),
    list(vk_image(mgr, numeric(1e6), 1e6, 1), "unsupported", "a side"),
    list(vk_copy(images[1], vk_image(mgr, numeric(12), 3, 2, 2)), "shape", "equal images"),
    list(vk_algorithm(mgr, images[1:2], shader), "argument", "an image of r32f, but it is given an image of rg32f"),
    list(vk_algorithm(mgr, list(between, between), shader), "argument", "given a buffer"),
    list(array_shader(shader), "argument", "given a buffer")
  ))
})
