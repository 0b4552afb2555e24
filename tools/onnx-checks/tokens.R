# Holds the example's tokenizer to the file that tokens.py wrote.
# Usage: Rscript tokens.R FILE

for (file in c("download.R", "wordpiece.R")) source(system.file("examples", file, package = "ggmlrs"))
wanted <- jsonlite::read_json(commandArgs(TRUE), TRUE)
agrees <- mapply(identical, lapply(wanted$texts, fetch_minilm("cpu")$tokenize), wanted$tokens)
if (!all(agrees)) stop("the tokens differ for ", toString(encodeString(head(wanted$texts[!agrees], 3))), call. = FALSE)
message("The tokens of ", length(agrees), " texts agree.")
