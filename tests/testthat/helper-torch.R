# What PyTorch gave, by tools/torch-fixtures.py.
torch_results <- function() jsonlite::read_json(test_path("fixtures", "torch.json"), TRUE, simplifyMatrix = FALSE)

wave <- function(number, dims) `dim<-`(sin(seq_len(prod(dims))^2 * 0.37 + number), if (length(dims) > 1) dims)
