# Measures what surrounds the arithmetic of the language model example: the time and the peak memory of reading a file,
# and the R code of a decode step. It needs Linux.
#
# Usage: Rscript tools/llama/overhead.R GGUF

library(ggmlrs)
path <- commandArgs(trailingOnly = TRUE)
llama <- new.env()
for (file in c("llama-tokenizer.R", "llama-model.R")) {
  sys.source(system.file("examples", file, package = "ggmlrs"), llama)
}
invisible(compiler::enableJIT(0))

memory <- function(field) 1024 * as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE)))
before <- memory("VmRSS")
weights <- ggml_read_tensors(path)
peak <- (memory("VmHWM") - before) / file.size(path)
rm(weights)
reading <- min(replicate(5, system.time(ggml_read_tensors(path))[["elapsed"]]))

steps <- 2000
model <- llama$read_model(path, ggml_backend_cpu_init())
tokenizer <- llama$new_tokenizer(model$metadata)
as_text <- llama$new_text_stream()
output <- file(nullfile(), "w")
# After one real step there is a token to read, and the later steps do all but compute.
stepping <- min(replicate(5, {
  session <- llama$new_session(model, steps + 1)
  token <- session$feed(1)
  llama$ggml_backend_sched_graph_compute <- function(sched, graph) NULL
  on.exit(rm("ggml_backend_sched_graph_compute", envir = llama))
  system.time(for (step in seq_len(steps)) {
    if (!step %in% tokenizer$ends) writeLines(as_text(tokenizer$bytes(step)), output, sep = "", useBytes = TRUE)
    flush(output)
    token <- session$feed(token)
  })[["elapsed"]]
}))

writeLines(c(
  sprintf("Reading %.0f MB: %.3f s, with a peak of %.3f times the file", file.size(path) / 1e6, reading, peak),
  sprintf("R code of a decode step, with a cache of %d: %.3f ms", steps, 1000 * stepping / steps)
))
