# shellcheck shell=bash
# What the project's scripts share: places, messages, and the tools that tools/setup installed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$root/build
dev=${TILEWRIGHT_DEV_DIR:-${XDG_CACHE_HOME:-${HOME:-}/.cache}/tilewright-dev}
toolchain=$dev/toolchain
# nproc would otherwise answer with OpenMP's thread count.
jobs=${TILEWRIGHT_JOBS:-$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)}
export root build dev toolchain jobs

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# A script's help is the comment under its first line.
show_help() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

refuse_usage() {
  say "$* (see ${0##*/} --help)"
  exit 2
}

# The NVRTC that tools/setup installed as $dev/$1, if any.
installed_nvrtc() { compgen -G "$dev/$1/nvidia/*/lib/libnvrtc.so.*"; }

use_installed_tools() {
  if [[ -d $toolchain/bin ]]; then PATH=$toolchain/bin:$PATH; fi
  if [[ -x $toolchain/bin/g++ ]]; then
    export CC=$toolchain/bin/gcc CXX=$toolchain/bin/g++ CMAKE_PREFIX_PATH=$toolchain
    export PKG_CONFIG_PATH=$toolchain/lib/pkgconfig:$toolchain/share/pkgconfig
  fi
  local nvrtc
  if [[ -z ${TILEWRIGHT_NVRTC:-} ]] && nvrtc=$(installed_nvrtc nvrtc); then export TILEWRIGHT_NVRTC=$nvrtc; fi
}
