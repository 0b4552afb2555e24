# CRAN allows two cores.
ggml_set_n_threads(2)
