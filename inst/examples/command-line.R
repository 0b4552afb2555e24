# The command line of the examples. Sourcing this file gives a function that reads it, and returns a list of the
# settings, with the backend opened. `own` holds the defaults of an example's further options, and `about` their help.

function(own = list(), about = character(), arguments = commandArgs(trailingOnly = TRUE)) {
  usage <- "Options: [--backend best|cpu|vulkan] [--device INDEX|NAME] [--impl NAME] [--list-devices [--json]] [--help]"
  usage <- paste(c(usage, about), collapse = "\n")
  give_up <- function(...) {
    message("error: ", ...)
    quit(status = 2)
  }
  settings <- c(list(backend = "best", device = "0", impl = "default"), own)
  flags <- character()
  while (length(arguments) > 0) {
    arguments <- c(regmatches(arguments[1], regexpr("=", arguments[1]), invert = TRUE)[[1]], arguments[-1])
    name <- sub("^--", "", arguments[1])
    takes_value <- arguments[1] %in% paste0("--", names(settings))
    if (takes_value && length(arguments) < 2) give_up(arguments[1], " needs a value.\n", usage)
    if (takes_value) settings[[name]] <- arguments[2] else flags <- c(flags, arguments[1])
    arguments <- arguments[-seq_len(1 + takes_value)]
  }

  unknown <- setdiff(flags, c("--list-devices", "--json", "--help"))
  if (length(unknown) > 0) give_up("there is no option ", unknown[1], ".\n", usage)
  if (length(flags) > 0) {
    format <- if ("--json" %in% flags) "json" else "text"
    if ("--help" %in% flags) writeLines(usage) else ggmlrs::ggml_backend_list_devices(format)
    quit()
  }
  if (grepl("^-?[0-9]+$", settings$device)) settings$device <- as.numeric(settings$device)
  settings$backend <- tryCatch(
    ggmlrs::ggml_backend_open(settings$backend, settings$device, settings$impl),
    ggml_error = function(error) give_up(conditionMessage(error))
  )
  settings
}
