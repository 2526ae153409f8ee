#!/usr/bin/env bash
# Builds a release into a folder: bin/, the few shared libraries that have no archive in lib/, the
# licences, and the Python package's built files in python/. With --programs, all but python/.
# It needs this system's glibc, unless UOPD_SYSROOT names a folder from manylinux/make_sysroot.sh.
set -euo pipefail

folder=${1:?usage: stage.sh FOLDER [--programs]}
programs=(//server:uopd //server/worker:uopd-worker //client/cli:uop)
python=(//client/python:generated)
[[ ${2:-} != --programs ]] || python=()

options=(--config=release)
[[ -z ${UOPD_SYSROOT:-} ]] || options+=("--linkopt=--config=$UOPD_SYSROOT/link.cfg")
tools/bazel.sh build "${options[@]}" --show_result=0 --symlink_prefix=/ "${programs[@]}" "${python[@]}"
built=$(tools/bazel.sh info "${options[@]}" bazel-bin)

mkdir -p "$folder"/{bin,lib,licenses}
for label in "${programs[@]#//}"; do install -m 755 "$built/${label/://}" "$folder/bin"; done
if ((${#python[@]})); then
  (cd "$built/client/python/uopd" && find . -type f) | while read -r file; do
    install -D -m 644 "$built/client/python/uopd/$file" "$folder/python/$file"
  done
fi

# Every glibc system has these.
system='^(libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+|libz)\.so'
LD_LIBRARY_PATH=${UOPD_SYSROOT:+$UOPD_SYSROOT/lib} ldd "$folder"/bin/* |
  system=$system awk '$2 == "=>" && $1 !~ ENVIRON["system"] { print $3 }' | sort -u |
  while read -r library; do
    [[ $library -ef $folder/lib/${library##*/} ]] || install -m 644 "$library" "$folder/lib"
  done

install -m 644 LICENSE "$folder/licenses/uopd"
install -m 644 "$(tools/bazel.sh info "${options[@]}" output_base)/external/libvalkey/COPYING" \
  "$folder/licenses/libvalkey"
for package in gcc-12-base libabsl-dev libbz2-dev libc-ares-dev libcivetweb1 libgflags-dev \
  libgoogle-glog-dev libgrpc++-dev liblz4-dev liblzma5 libprotobuf-dev libprotozero-dev libre2-dev \
  librocksdb-dev libsnappy-dev libssl-dev libunwind-dev libxxhash-dev libzstd-dev llvm-19-dev \
  prometheus-cpp-dev zlib1g-dev; do
  notice=/usr/share/doc/$package/copyright
  [[ ! -e $notice ]] || install -m 644 "$notice" "$folder/licenses/${package%-dev}"
done
