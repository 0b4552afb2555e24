# Draws the charts of docs/performance.md from its tables. Run it from the top of the checkout.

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
  ends <- barplot(ratios, horiz = TRUE, las = 1, col = "steelblue", border = NA, main = title,
                  xlim = c(0, 1.15 * max(ratios)), xlab = "Times as fast")
  text(ratios, ends, sprintf("%.1f", ratios), pos = 4)
  abline(v = 1, lty = 2)
}

png("docs/performance.png", 1100, 520, pointsize = 13)
par(mfrow = c(1, 2), mar = c(4.5, 7, 3, 1), cex.main = 1)
gpu <- table_under("### GPU")
gpu$ggml[gpu$Workload == "gemm_f32"] <- gpu$PyTorch[gpu$Workload == "gemm_f32"]
bars(gpu, "coopmat2", "ggml", "H100, against ggml (gemm_f32: against cuBLAS)")
bars(table_under("### CPU"), "ggmlrs", "Peer", "Two cores, against the faster of ggml and OpenBLAS")
invisible(dev.off())

# The ratios span three powers of ten, so their axis is logarithmic.
job_bars <- function(jobs, ours, peer, title) {
  ratios <- rev(setNames(jobs[[peer]] / jobs[[ours]], jobs$Job))
  ends <- barplot(log2(ratios), horiz = TRUE, las = 1, col = rev(jobs$colour), border = NA, main = title,
                  xlim = c(-4, 10), xaxt = "n", xlab = "Times as fast as JAX")
  axis(1, c(-2, 0, 2, 4, 6, 8), c("1/4", 1, 4, 16, 64, 256))
  text(log2(ratios), ends, signif(ratios, 2), pos = ifelse(ratios < 1, 2, 4))
  abline(v = 0)
}

png("docs/jobs.png", 1100, 620, pointsize = 13)
par(mfrow = c(1, 2), mar = c(4.5, 8, 3, 1))
jobs <- rbind(
  cbind(table_under("### The twelve jobs"), colour = "steelblue"),
  cbind(table_under("### The further jobs"), colour = "darkseagreen4")
)
job_bars(jobs, "H100", "JAX on the H100", "H100")
job_bars(jobs, "Two cores", "JAX on two cores", "Two cores")
legend("bottomright", c("The twelve jobs", "The further jobs"), fill = unique(jobs$colour), border = NA, bty = "n")
invisible(dev.off())
