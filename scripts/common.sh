# shellcheck shell=bash
# What the scripts and .ci/run share. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build

is_installed() {
  [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# Runs apt-get as root.
run_apt() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing and there is no sudo. Run this script once as root." >&2
      return 1
    fi
    apt=(sudo "${apt[@]}")
  fi
  "${apt[@]}" "$@" >&2
}

# Installs those of the named Debian packages that are missing.
install_missing() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. The equivalents of these are needed: $*" >&2
    return
  fi

  local package missing=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0

  echo "Installing with apt: ${missing[*]}" >&2
  run_apt update
  run_apt install -y --no-install-recommends "${missing[@]}"
}

# Unless one of the named packages is installed, installs the first that apt knows.
install_one_of() {
  local package
  for package in "$@"; do ! is_installed "$package" || return 0; done
  if command -v apt-get >/dev/null; then
    run_apt update
    for package in "$@"; do
      if apt-cache show "$package" >/dev/null 2>&1; then
        install_missing "$package"
        return
      fi
    done
  fi
  echo "None of these could be installed: $*" >&2
}

install_build_packages() {
  install_missing g++ cmake ninja-build ccache libfmt-dev libcli11-dev nlohmann-json3-dev libeigen3-dev \
    libgtest-dev libgmock-dev libboost-dev libsundials-dev libsuitesparse-dev libzip-dev libexpat1-dev \
    zlib1g-dev libzstd-dev libfftw3-double3

  # LLVM compiles models. Each release of Debian and Ubuntu has its own versions.
  install_one_of llvm-{19,20,21,22,18}-dev
}

# Installs what the build needs, configures build/, and builds the named targets, or all.
build_targets() {
  install_build_packages

  # A folder that is already configured keeps its generator.
  local generator=(-G Ninja)
  [[ ! -f $build/CMakeCache.txt ]] || generator=()
  cmake -S "$root" -B "$build" "${generator[@]}" >&2
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}" >&2
}
