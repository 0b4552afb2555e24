# Runs the cases that cases.py has saved.

# Its facts, with the `inputs` and the expected `outputs`.
read_case <- function(folder) {
  case <- jsonlite::read_json(file.path(folder, "case.json"))
  file <- file(file.path(folder, "values.bin"), "rb")
  on.exit(close(file))
  values <- lapply(case$shapes, function(shape) {
    `dim<-`(readBin(file, "double", prod(unlist(shape))), if (length(shape) > 1) unlist(shape))
  })
  is_input <- seq_along(values) <= length(case$names)
  c(case, list(inputs = stats::setNames(values[is_input], unlist(case$names)), outputs = values[!is_input]))
}

# NULL if they agree.
difference <- function(got, wanted, case) {
  shapes <- lapply(list(got, wanted), function(x) if (length(dim(x)) > 1) dim(x) else length(x))
  if (!identical(shapes[[1]], shapes[[2]])) {
    return(sprintf("the shape is %s, not %s", toString(shapes[[1]]), toString(shapes[[2]])))
  }
  got <- as.double(got)
  agrees <- (got == wanted | (is.finite(wanted) & abs(got - wanted) <= case$atol + case$rtol * abs(wanted))) %in% TRUE
  wrong <- which(!agrees & !(is.na(got) & is.na(wanted)))
  if (length(wrong) > 0) {
    sprintf("%d of %d differ, such as %.9g from %.9g", length(wrong), length(got), got[wrong[1]], wanted[wrong[1]])
  }
}

# A row with the `outcome`, which is "right", "refused", "wrong" or "failed", and its `reason`.
run_case <- function(folder, device) {
  case <- read_case(folder)
  verdict <- tryCatch(
    {
      results <- do.call(ggmlrs::onnx_function(file.path(folder, "model.onnx"), device), case$inputs)
      reasons <- unlist(Map(difference, results, case$outputs, list(case)))
      if (length(reasons) == 0) c("right", "") else c("wrong", reasons[[1]])
    },
    error = function(error) {
      c(
        if (inherits(error, "ggml_error_unsupported")) "refused" else "failed", gsub("\n", " ", conditionMessage(error))
      )
    }
  )
  data.frame(
    name = basename(folder), outcome = verdict[1], reason = verdict[2], peer_passes = !isFALSE(case$peer_passes),
    operators = I(list(unlist(case$operators)))
  )
}
