# Writes the first writable library to the file that the argument names. Makes the user's library if there is none.

libraries <- .libPaths()
writable <- libraries[file.access(libraries, 2) == 0]
if (length(writable) == 0) {
  writable <- path.expand(strsplit(Sys.getenv("R_LIBS_USER"), .Platform$path.sep, fixed = TRUE)[[1]])
  if (length(writable) == 0 || !dir.create(writable[1], recursive = TRUE)) {
    stop("no R library is writable. Set R_LIBS_USER to a folder of yours.", call. = FALSE)
  }
}
writeLines(writable[1], commandArgs(trailingOnly = TRUE))
