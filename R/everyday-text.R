# The text of an array has no gradient. So traced code may show it, but may not read numbers or code back from it.

text_versions <- function() {
  list(cat = on_values, sprintf = writer, formatC = writer, parse = reader, str2lang = reader)
}

writer <- function(original) function(...) noted_text(on_values(original)(...), list(...))

reader <- function(original) {
  function(...) {
    for (text in Filter(is.character, list(...))) check_text(text)
    original(...)
  }
}

# `text`, which is remembered if any of the values that it shows has a gradient.
noted_text <- function(text, values) {
  if (scope$is_open && holds_watched(values)) {
    scope$texts <- union(utils::head(trimws(text), 100), utils::head(scope$texts, 100))
  }
  text
}

check_text <- function(text) {
  shows <- function(written) any(grepl(written, text, fixed = TRUE))
  if (is_tracing() && any(vapply(scope$texts, shows, NA))) {
    refuse_trace("it reads back the text of an array, which has lost its gradient.")
  }
  text
}
