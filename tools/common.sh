# shellcheck shell=bash
# Steps that the scripts in tools/ and .ci/ share. Progress goes to stderr, leaving stdout to the job.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ggmlrs
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# This file marks that Debian's package lists are fresh. A script shares it with those that it calls.
export GGMLRS_APT_STAMP=${GGMLRS_APT_STAMP:-$scratch/apt-updated}

# shellcheck source=tools/find-rust.sh
. "$root/tools/find-rust.sh"

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }
have_all() { local name; for name in "$@"; do have "$name" || return; done; }

# Sets `check` from the arguments of a script whose only option is --check.
# shellcheck disable=SC2034
parse_check() {
  case "$*" in
    '') check=false ;;
    --check) check=true ;;
    *) die "usage: $0 [--check]" ;;
  esac
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  else
    have sudo || die "there is no sudo here. As root, run: $*"
    sudo "$@"
  fi
}

# Takes turns with scripts that run at the same time, where apt-get alone would fail.
apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive flock /var/lib/apt apt-get "$@" </dev/null >&2
}

# need WHAT PACKAGES TEST...: installs Debian's PACKAGES unless the command TEST succeeds.
# Testing for the thing and not for its package accepts an R or a driver from any source.
need() {
  local what=$1 packages
  read -ra packages <<<"$2"
  shift 2
  "$@" >/dev/null 2>&1 && return
  have apt-get || die "please install $what (Debian's name: ${packages[*]}), then run this again."
  say "Missing: $what. Installing ${packages[*]}."
  if [ ! -e "$GGMLRS_APT_STAMP" ]; then
    # One unreachable source need not stop an install from the others.
    apt_get update -qq || say "Could not refresh every package list."
    touch "$GGMLRS_APT_STAMP"
  fi
  apt_get install -y -qq -o Dpkg::Use-Pty=0 --no-install-recommends "${packages[@]}"
  "$@" >/dev/null 2>&1 || die "installing ${packages[*]} did not provide $what. Please install it by hand."
}

need_r_packages() {
  local names=${*/#/r-cran-}
  need "the R packages $*" "${names,,}" Rscript -e 'for (name in commandArgs(TRUE)) find.package(name)' "$@"
}

need_rust() {
  need "a C compiler" build-essential have cc
  if ! find_rust; then
    have apt-get || die "please install Rust $rust_floor or later (see https://rustup.rs), then run this again."
    need "curl" "curl ca-certificates" have curl
    say "Missing: Rust. Installing it with rustup, in ${CARGO_HOME:-$HOME/.cargo}."
    curl --proto '=https' --tlsv1.2 -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path --profile minimal >&2
  fi
  check_rust >/dev/null
}

need_r() {
  need "R" r-base-dev have Rscript
  Rscript -e 'quit(status = getRversion() < "4.2")' >&2 ||
    die "ggmlrs needs R 4.2 or later, but this is $(R --version | sed 1q). See https://www.r-project.org for a newer one."
  need "make" r-base-dev have make
  local compiler
  read -r compiler _ < <(R CMD config CC)
  need "the C compiler that R uses ($compiler)" r-base-dev have "$compiler"
}

# Prints the path of the system's Vulkan loader.
vulkan_loader() {
  PATH=$PATH:/sbin ldconfig -p | awk '$1 == "libvulkan.so.1" && !found++ { print $NF } END { exit !found }'
}

need_vulkan_loader() { need "the Vulkan loader" libvulkan1 vulkan_loader; }

have_vulkan_driver() {
  [ -n "${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-}" ] ||
    compgen -G '/usr/share/vulkan/icd.d/*.json' || compgen -G '/etc/vulkan/icd.d/*.json'
}

need_vulkan_driver() { need "a Vulkan driver" mesa-vulkan-drivers have_vulkan_driver; }

# conda_env NAME SPECS...: makes $cache/conda/NAME, unless it was already made from the same SPECS.
conda_env() {
  mkdir -p "$cache/conda"
  {
    # Scripts that run at the same time take turns, where the system has the means.
    if have flock; then flock 8; fi
    [ "$(cat "$cache/conda/$1/specs" 2>/dev/null)" = "${*:2}" ] || make_conda_env "$cache/conda/$1" "${@:2}"
  } 8>"$cache/conda/$1.lock"
}

make_conda_env() {
  local prefix=$1
  shift
  have micromamba || die "please put micromamba on the PATH. It is needed to install these from conda-forge: $*"
  say "Installing from conda-forge: $*"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 ||
    die "micromamba could not install: $*"
  echo "$*" >"$prefix/specs"
}

# Runs a command with a current R first on the PATH. roxygen2 is pinned because its output is committed.
with_current_r() {
  conda_env r 'r-base>=4.5' r-roxygen2=8.1.0 r-lintr r-testthat r-withr r-jsonlite r-knitr r-rmarkdown pandoc \
    r-future r-mirai r-matrix r-mass r-seuratobject r-generics r-digest r-mlr3 r-parsnip r-tune r-stringi
  env -u R_HOME -u R_LIBS -u R_LIBS_SITE R_LIBS_USER=NULL PATH="$cache/conda/r/bin:$PATH" "$@"
}

# Points the shaderc crate at a pinned compiler, because its output is committed.
use_shaderc() {
  conda_env shaderc shaderc=2026.3 glslang=16.6.0 spirv-tools=2026.4
  export SHADERC_LIB_DIR=$cache/conda/shaderc/lib
  # The run path finds the library without putting conda's other libraries before the system's. Its own
  # dependencies are newer than those that the system's linker sees, so they are resolved at run time.
  export RUSTFLAGS="-C link-arg=-Wl,-rpath,$SHADERC_LIB_DIR,--allow-shlib-undefined"
  use_target shaders
}

# Has lavapipe compile without LLVM's optimisations, which take up to 20 s for a shader that then runs on a few numbers.
# An empty GALLIVM_PERF keeps them.
use_quick_shaders() { export GALLIVM_PERF=${GALLIVM_PERF-nopt}; }

# Provides `floor_cargo`, which is that of the oldest Rust that the package allows.
use_floor_rust() {
  conda_env rust {rust,rust-src,rust-std-aarch64-unknown-linux-gnu,rust-std-x86_64-apple-darwin}="$rust_floor.0"
  use_target floor
  export RUSTC=$cache/conda/rust/bin/rustc CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
}

floor_cargo() { "$cache/conda/rust/bin/cargo" "$1" --quiet --locked "${@:2}"; }

# As floor_cargo, for targets whose standard library conda-forge lacks. It is built from its source.
floor_cargo_with_std() { RUSTC_BOOTSTRAP=1 floor_cargo "$1" -Zbuild-std "${@:2}"; }

# Has the Vulkan loader find conda-forge's lavapipe alone, which unlike Debian's has cooperative matrices.
use_current_lavapipe() {
  conda_env vulkan mesa-lavapipe vulkan-validation-layers
  unset VK_DRIVER_FILES VK_ADD_DRIVER_FILES
  VK_ICD_FILENAMES=$(echo "$cache"/conda/vulkan/share/vulkan/icd.d/lvp_icd*.json)
  # R loads the system's older C++ library, after which the Vulkan loader would drop conda's parts without a word.
  export VK_ICD_FILENAMES LD_PRELOAD=$cache/conda/vulkan/lib/libstdc++.so.6
  use_quick_shaders
}

# use_target NAME: selects a cargo target folder in the cache. Cargo judges freshness by modification times, so
# checkouts that shared a folder could be handed each other's builds. Folders of deleted checkouts are dropped.
use_target() {
  local link builds
  for link in "$cache"/builds/*/checkout; do
    if [ -L "$link" ] && [ ! -e "$link" ]; then rm -rf "${link%/checkout}"; fi
  done
  builds=$cache/builds/$(cksum <<<"$root" | cut -d ' ' -f 1)
  mkdir -p "$builds"
  # Another script may be making the same link. Without -n, the second would put one into the checkout, which then
  # contains itself.
  ln -sn "$root" "$builds/checkout" 2>/dev/null || [ -L "$builds/checkout" ]
  export CARGO_TARGET_DIR=$builds/$1
}

# Provides R and Rust, and a target folder for this version of R, whose API extendr is compiled against.
use_toolchain() {
  need_r
  need_rust
  use_target "R-$(Rscript --vanilla -e 'cat(format(getRversion()))')"
  # R CMD INSTALL sets this, and extendr is rebuilt whenever it changes.
  R_INCLUDE_DIR=$(Rscript --vanilla -e 'cat(R.home("include"))')
  export R_INCLUDE_DIR
}

# Copies the package to $scratch/ggmlrs, so that building leaves nothing in the checkout.
# The Rust sources are linked instead, which keeps cargo's builds incremental.
stage_package() {
  local path
  mkdir -p "$scratch/ggmlrs/src" "$scratch/ggmlrs/tools"
  for path in DESCRIPTION INDEX LICENSE NAMESPACE R man inst configure src/Makevars.in src/entrypoint.c \
    tools/find-rust.sh tools/build-rust.sh; do
    if [ -e "$root/$path" ]; then cp -R "$root/$path" "$scratch/ggmlrs/$path"; fi
  done
  ln -s "$root/src/rust" "$scratch/ggmlrs/src/rust"
}
