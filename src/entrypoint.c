#include <R_ext/Rdynload.h>
#include <R_ext/Visibility.h>

void R_init_ggmlrs_extendr(DllInfo *dll);

/* Rust registers the routines. This call is also what makes the linker keep the Rust library. */
void attribute_visible R_init_ggmlrs(DllInfo *dll) {
    R_init_ggmlrs_extendr(dll);
}
