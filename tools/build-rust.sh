#!/bin/sh
# Builds src/libggmlrs.a. Makevars runs it in src/, with a Rust target as the argument where one is needed.
set -eu

# shellcheck source=tools/find-rust.sh
. ../tools/find-rust.sh
check_rust

target=${1:-}
if [ -n "$target" ]; then check_rust_target "$target"; fi
src=$(pwd)
# Cargo compiles a crate again if its folder has moved, so tools/check has its two installs unpack in one place.
work=${GGMLRS_UNPACK_IN:-$src}/.cargo-build
trap 'rm -rf "$work"' EXIT
rm -rf "$work"
mkdir "$work"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$work/target}"

cd -P rust
set -- build --lib --release --locked --package ggmlrs
if [ -n "$target" ]; then set -- "$@" --target "$target"; fi

# An archive left in a git checkout may be older than Cargo.lock, so only a source tarball uses it.
if [ -f vendor.tar.xz ] && [ ! -e ../../.git ]; then
  # CRAN allows two cores, no network, and no writing to the user's home.
  export CARGO_HOME="$work/home"
  mkdir "$CARGO_HOME"
  xz -dc vendor.tar.xz | (cd "$work" && tar -xf -)
  # Cargo resolves this path from the parent of the folder that holds the file.
  printf '[source.crates-io]\nreplace-with = "vendor"\n[source.vendor]\ndirectory = "vendor"\n' \
    >"$CARGO_HOME/config.toml"
  set -- "$@" -j 2 --offline
fi

echo "cargo $*"
cargo "$@"
cp "$CARGO_TARGET_DIR/$target/release/libggmlrs.a" "$src"
