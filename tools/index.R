# Prints the file INDEX, which lists the help pages by family. The families are the sections of `?ggmlrs`, and each page
# belongs to the first that links to it.
# Usage: Rscript index.R    In the package's folder.

tagged <- function(rd, tag) Filter(function(part) identical(attr(part, "Rd_tag"), tag), rd)
text_of <- function(rd) paste(unlist(rd), collapse = "")

links_in <- function(rd) {
  if (identical(attr(rd, "Rd_tag"), "\\link")) {
    target <- attr(rd, "Rd_option")
    return(if (is.null(target)) text_of(rd) else sub("^=", "", text_of(target)))
  }
  if (is.list(rd)) unlist(lapply(rd, links_in))
}

files <- Sys.glob("man/*.Rd")
pages <- stats::setNames(lapply(files, tools::parse_Rd), sub("[.]Rd$", "", basename(files)))
families <- tagged(pages[["ggmlrs-package"]], "\\section")
left <- setdiff(names(pages), "ggmlrs-package")

for (family in families) {
  members <- intersect(links_in(family), left)
  left <- setdiff(left, members)
  titles <- vapply(pages[members], function(page) text_of(tagged(page, "\\title")), "")
  writeLines(c(text_of(family[[1]]), "", formatDL(members, titles, indent = 30, width = 90), ""))
}
if (length(left) > 0) stop("`?ggmlrs` has no link to these pages: ", toString(left), call. = FALSE)
