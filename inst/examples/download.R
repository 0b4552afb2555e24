# A file gets its name only once it is whole, so an interrupted download is never taken for a finished one.
download_once <- function(url, path) {
  if (file.exists(path)) return(invisible(path))
  draft <- tempfile("download", dirname(path))
  old <- options(timeout = max(3600, getOption("timeout")))
  on.exit({
    options(old)
    unlink(draft)
  })
  message("Downloading ", url)
  # R only warns of a file that is shorter than announced.
  outcome <- tryCatch(utils::download.file(url, draft, mode = "wb"), warning = identity, error = identity)
  if (inherits(outcome, "condition")) stop("could not download ", url, ": ", conditionMessage(outcome), call. = FALSE)
  file.rename(draft, path)
  invisible(path)
}
