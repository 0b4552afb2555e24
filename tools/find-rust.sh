# shellcheck shell=sh
# Finds Rust and checks its version, for configure, the Windows build and the development scripts.

rust_floor=1.89

# rustup's folder is often missing from the PATH of an R that was started from a desktop.
find_rust() {
  command -v cargo >/dev/null || PATH="$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:$HOME/.cargo/bin"
  command -v cargo >/dev/null
}

# Prints the versions of cargo and rustc, or fails and says what to install.
check_rust() {
  if ! find_rust || ! rust_version=$(rustc --version); then
    echo "error: ggmlrs needs Rust $rust_floor or later, but found no working cargo and rustc" \
      "on the PATH or in ~/.cargo/bin. See https://rustup.rs to install them." >&2
    return 1
  fi
  if [ "$(echo "$rust_version" | cut -d . -f 2)" -lt "${rust_floor#1.}" ]; then
    echo "error: ggmlrs needs Rust $rust_floor or later, but $(command -v rustc) is $rust_version." \
      "Run 'rustup update stable', or see https://rustup.rs to install a newer one." >&2
    return 1
  fi
  cargo --version && echo "$rust_version"
}

# check_rust_target TARGET: fails, and says what to do, unless Rust can build for it.
check_rust_target() {
  if ! ls "$(rustc --print target-libdir --target "$1")"/libstd-*.rlib >/dev/null 2>&1; then
    echo "error: this R needs Rust's target $1, which $(command -v rustc) lacks." \
      "Run 'rustup target add $1', and install again. See https://rustup.rs if your Rust has no rustup." >&2
    return 1
  fi
}
