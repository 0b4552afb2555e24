# Draws docs/performance.png from the two main tables of docs/performance.md. Run it from the top of the checkout.

lines <- readLines("docs/performance.md", encoding = "UTF-8")

# The first table under a heading.
table_under <- function(heading) {
  rest <- lines[-seq_len(match(heading, lines))]
  rest <- rest[cumsum(startsWith(rest, "|")) > 0]
  rows <- rest[cumsum(!startsWith(rest, "|")) == 0][-2]
  read.table(text = rows, sep = "|", header = TRUE, strip.white = TRUE, check.names = FALSE, quote = "")
}

bars <- function(table, ours, peer, title) {
  ratios <- rev(setNames(table[[peer]] / table[[ours]], table$Workload))
  ends <- barplot(ratios, horiz = TRUE, las = 1, col = "steelblue", border = NA, main = title, xlim = c(0, 9),
                  xlab = "Times as fast")
  text(ratios, ends, sprintf("%.1f", ratios), pos = 4)
  abline(v = 1, lty = 2)
}

png("docs/performance.png", 1100, 520, pointsize = 13)
par(mfrow = c(1, 2), mar = c(4.5, 7, 3, 1))
gpu <- table_under("### GPU")
gpu$ggml[gpu$Workload == "gemm_f32"] <- gpu$PyTorch[gpu$Workload == "gemm_f32"]
bars(gpu, "coopmat2", "ggml", "H100, against ggml (gemm_f32: against cuBLAS)")
bars(table_under("### CPU"), "ggmlrs", "Peer", "Two cores, against the faster of ggml and OpenBLAS")
invisible(dev.off())
