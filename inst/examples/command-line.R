# The command line of the examples. Sourcing this file gives a function that opens the backend which it asks for.

function(arguments = commandArgs(trailingOnly = TRUE)) {
  usage <- "Options: [--backend best|cpu|vulkan] [--device INDEX] [--impl NAME] [--list-devices [--json]] [--help]"
  give_up <- function(...) {
    message("error: ", ...)
    quit(status = 2)
  }
  settings <- list(backend = "best", device = "0", impl = "default")
  flags <- character()
  arguments <- unlist(regmatches(arguments, regexpr("=", arguments), invert = TRUE))
  while (length(arguments) > 0) {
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
  if (!grepl("^-?[0-9]+$", settings$device)) give_up("--device must be an index, not ", settings$device, ".")
  tryCatch(
    ggmlrs::ggml_backend_open(settings$backend, as.numeric(settings$device), settings$impl),
    ggml_error = function(error) give_up(conditionMessage(error))
  )
}
