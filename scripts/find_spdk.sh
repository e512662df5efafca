#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Check that a directory holds a usable SPDK, and record where its parts are: for make in
# OUT/spdk.mk, and for scripts in OUT/spdk_dir. A file is rewritten only if it would change.
#
# Usage: find_spdk.sh DIR OUT

set -euo pipefail

scripts=$(dirname "$(readlink -f "$0")")
# shellcheck source=scripts/spdk_versions.sh
. "$scripts/spdk_versions.sh"

die() {
	echo "find_spdk.sh: $*" >&2
	exit 1
}

# Print the first of the directories that has a file of the given name, which may be a pattern.
find_dir() {
	local name=$1 dir

	for dir in "${@:2}"; do
		if compgen -G "$dir/$name" > /dev/null; then
			echo "$dir"
			return 0
		fi
	done
	return 1
}

write_if_changed() {
	local path=$1 text=$2

	if [[ ! -e $path || $(< "$path") != "$text" ]]; then
		echo "$text" > "$path.$$"
		mv "$path.$$" "$path"
	fi
}

spdk_version() {
	awk '/^#define SPDK_VERSION_MAJOR[ \t]/ { major = $3 }
		/^#define SPDK_VERSION_MINOR[ \t]/ { minor = $3 }
		END { printf "%d.%02d\n", major, minor }' "$include/spdk/version.h"
}

shared_flags() {
	echo "-L$1 -Wl,-rpath,$1 -l$2"
}

# Only the static library has the AVX-512 and VAES kernels. They stay private, because DPDK may
# bring another copy into the process.
ipsec_flags() {
	local archive=$ipsec_lib/libIPSec_MB.a

	if [[ ! -e $archive ]]; then
		shared_flags "$ipsec_lib" IPSec_MB
		return
	fi
	"$scripts/../module/bdev/pac/gcm_kernels.sh" "$archive"
	echo "$archive -Wl,--exclude-libs,libIPSec_MB.a"
}

(($# == 2)) || die "usage: find_spdk.sh DIR OUT"
[[ -d $1 ]] || die "$1 is not a directory. Set SPDK_DIR to a built SPDK tree or an installed" \
	"prefix, or leave it unset to have SPDK built."
root=$(readlink -f "$1")
out=$2

lib_dirs=("$root"/{build/lib,lib,lib64,lib/x86_64-linux-gnu})
system_lib_dirs=(/usr/local/lib /usr/lib/x86_64-linux-gnu /usr/lib64 /usr/lib)
include_dirs=("$root/include" /usr/local/include /usr/include)

include=$(find_dir spdk/version.h "$root/build/include" "$root/include") \
	|| die "$root is neither an SPDK tree nor an installed prefix: it has no include/spdk/version.h."
version=$(spdk_version)
is_at_least "$version" "$oldest_spdk" \
	|| die "$root holds SPDK $version, but $oldest_spdk or later is needed."
libdir=$(find_dir pkgconfig/spdk_bdev.pc "${lib_dirs[@]}") \
	|| die "The SPDK in $root is not built: it has no spdk_bdev.pc. Run" \
		"'./configure --with-shared --with-crypto && make' there."

if ! ipsec_lib=$(find_dir 'libIPSec_MB.[as]*' "$root/intel-ipsec-mb/lib" "${lib_dirs[@]}" \
	"${system_lib_dirs[@]}") \
	|| ! ipsec_include=$(find_dir intel-ipsec-mb.h "$ipsec_lib" "${include_dirs[@]}"); then
	die "IPsec-MB is neither in $root nor installed. Build SPDK with --with-crypto, or" \
		"install libipsec-mb-dev."
fi
if ! isal_lib=$(find_dir 'libisal_crypto.[as]*' "$root/isa-l-crypto/.libs" "${lib_dirs[@]}" \
	"${system_lib_dirs[@]}") \
	|| ! isal_include=$(find_dir sha256_mb.h "$root"/isa-l-crypto/include{/isa-l_crypto,} \
		"${include_dirs[@]/%//isa-l_crypto}"); then
	die "isa-l_crypto is neither in $root nor installed. Build SPDK with its isa-l-crypto" \
		"submodule, which needs nasm, or install isa-l_crypto 2.25 or later."
fi

# With the time in the file, rebuilding SPDK in place rebuilds what was compiled against it.
built=$(stat -Lc %Y "$libdir"/libspdk_bdev.* | tail -n 1)

mkdir -p "$out"
write_if_changed "$out/spdk_dir" "$root"
write_if_changed "$out/spdk.mk" "\
# Written by scripts/find_spdk.sh for SPDK $version, built at $built.
SPDK_ROOT := $root
SPDK_LIBDIR := $libdir
SPDK_CFLAGS := -isystem $include
SPDK_PKG_CONFIG := PKG_CONFIG_PATH=$libdir/pkgconfig pkg-config
CRYPTO_CFLAGS := -I$ipsec_include -I$isal_include
CRYPTO_LIBS := $(ipsec_flags) $(shared_flags "$isal_lib" isal_crypto)"
