#!/usr/bin/env bash
# Prepares to link, for glibc 2.28, objects and archives that were compiled on Debian 12. Prints the
# folder that it made, or found made, in dist/. Its link.cfg holds the options for clang.
set -euo pipefail

here=$(dirname "${BASH_SOURCE[0]}")
gcc=/usr/lib/gcc/x86_64-linux-gnu/12
sources=$(dpkg-query -W -f='${source:Package}=${source:Version} ' libcivetweb-dev prometheus-cpp-dev)
# Bazel does not look into the folder, so its name changes whenever its contents would.
digest=$(cat "${BASH_SOURCE[0]}" "$here/newer_glibc.c" - <<<"$sources" | sha256sum | cut -c1-12)
folder=$PWD/dist/sysroot/$digest
echo "$folder"
[[ ! -e $folder/link.cfg ]] || exit 0

exec >&2
echo "Making a sysroot with glibc 2.28"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
rm -rf dist/sysroot
mkdir -p "$folder/lib" "$scratch/lists/partial"

# glog needs libunwind, whose archive in Debian is not position-independent.
.venv/bin/python -m tools.package.manylinux.conda_forge "$folder/conda" sysroot_linux-64=2.28 libunwind=1.6.2
sysroot=$folder/conda/x86_64-conda-linux-gnu/sysroot
cp "$folder"/conda/lib/libunwind.so{,.8} "$folder/lib"
# The linker searches lib/ first, so it takes these archives and not the shared libraries.
ln -s "$gcc"/lib{atomic,stdc++}.a "$folder/lib"
compile=(clang-19 -c -O2 -fPIC -fstack-protector-strong -D_FORTIFY_SOURCE=2 -DNDEBUG)
"${compile[@]}" --sysroot="$sysroot" -Wall -Wextra -Werror -fvisibility=hidden "$here/newer_glibc.c" \
  -o "$folder/lib/newer_glibc.o"

# Debian has CivetWeb and prometheus-cpp only as shared libraries, so archives are built from its
# sources. They come from this machine's mirrors, by way of package lists that are not the system's.
cd "$scratch"
# shellcheck disable=SC2016 # These are apt's variables.
apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) main' |
  grep -E ' bookworm(-security)? ' | sort -u >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
  -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
# shellcheck disable=SC2086 # A word for each package.
"${apt[@]}" source $sources >/dev/null
"${compile[@]}" --sysroot="$sysroot" -w -DNO_SSL -DNO_CGI -I civetweb-*/include civetweb-*/src/civetweb.c
"${compile[@]}" -std=c++17 prometheus-cpp-*/core/src/{counter,gauge,histogram,serializer,text_serializer}.cc
ar rcs "$folder/lib/libcivetweb.a" civetweb.o
rm civetweb.o
ar rcs "$folder/lib/libprometheus-cpp-core.a" ./*.o

# Before glibc 2.34, threads and dlopen had libraries of their own. The unwinder is the system's
# libgcc_s, since GCC 12's archive of it needs glibc 2.35. So does Debian's libgcc_s, which stands in
# for the system's here and therefore has undefined symbols.
cat >"$folder/link.cfg" <<END
--sysroot="$sysroot" --gcc-install-dir=$gcc -B"$sysroot/usr/lib64"
-L"$folder/lib" -L"$sysroot/usr/lib64" -L/usr/lib/x86_64-linux-gnu
"$folder/lib/newer_glibc.o" -lpthread -Wl,--as-needed -ldl -lrt -lgcc -lgcc_s -Wl,--allow-shlib-undefined
END
