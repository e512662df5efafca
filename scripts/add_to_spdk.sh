#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Add the module to an SPDK source tree, as module/bdev/pac and the library spdk_bdev_pac. SPDK's own
# make then builds it into spdk_tgt, bdevperf and its other programs, and its rpc.py has the commands.
#
# Usage: add_to_spdk.sh TREE
#
# A second run brings the tree up to date with this checkout, and writes only the files that differ.

set -euo pipefail

top=$(dirname "$(dirname "$(readlink -f "$0")")")
# shellcheck source=scripts/spdk_versions.sh
. "$top/scripts/spdk_versions.sh"

module=module/bdev/pac
# Each line that is added to a file of SPDK's ends with this.
mark='  # bdev_pac'

# The plan, by path in the tree: the files to copy, and the new text of those to edit.
declare -A copies edits

die() {
	echo "add_to_spdk.sh: $*" >&2
	exit 1
}

check_tree() {
	local version

	[[ -d $tree ]] || die "$tree is not a directory."
	[[ -f $tree/mk/spdk.common.mk ]] \
		|| die "$tree is not an SPDK source tree: it has no mk/spdk.common.mk."
	[[ -f $tree/VERSION ]] \
		|| die "$tree has no VERSION file, so its SPDK is too old: $oldest_spdk or later is needed."
	version=$(< "$tree/VERSION")
	is_at_least "$version" "$oldest_spdk" \
		|| die "$tree holds SPDK $version, but $oldest_spdk or later is needed."
	[[ -f $tree/intel-ipsec-mb/lib/intel-ipsec-mb.h ]] \
		|| die "$tree lacks its submodule intel-ipsec-mb: run 'git submodule update --init' there."
	[[ ! -e $tree/$module ]] || grep -qs 'The bdev_pac authors' "$tree/$module/Makefile" \
		|| die "$tree/$module exists, and is not from this script: move it away."
	[[ -w $tree/module/bdev ]] || die "$tree is not writable."
}

# Usage: add_after FILE ANCHOR LINE...
add_after() {
	local file=$1 anchor=$2 text lines

	[[ -f $tree/$file && -w $tree/$file ]] || die "$tree/$file is missing or not writable."
	text=${edits[$file]-$(sed "/$mark\$/d" "$tree/$file")}$'\n'
	[[ $text == *$'\n'"$anchor"$'\n'* ]] \
		|| die "this SPDK is laid out in an unknown way: $tree/$file has no line '$anchor'."
	printf -v lines "%s$mark\n" "${@:3}"
	text=${text/$'\n'"$anchor"$'\n'/$'\n'"$anchor"$'\n'"$lines"}
	edits[$file]=${text%$'\n'}
}

# shellcheck disable=SC2016 # make expands these
plan_edits() {
	add_after module/bdev/Makefile 'include $(SPDK_ROOT_DIR)/mk/spdk.common.mk' 'DIRS-y += pac'
	add_after module/bdev/Makefile 'all: $(DIRS-y)' 'pac: nvme'
	add_after mk/spdk.lib_deps.mk 'DEPDIRS-bdev_null := $(BDEV_DEPS_THREAD)' \
		'DEPDIRS-bdev_pac := $(BDEV_DEPS_THREAD) bdev_nvme event keyring notify nvme'
	add_after mk/spdk.modules.mk 'BLOCKDEV_MODULES_LIST += bdev_zone_block' \
		'BLOCKDEV_MODULES_LIST += bdev_pac' \
		'BDEV_PAC_SYS_LIBS = -ltss2-esys -ltss2-tctildr -ltss2-rc -lcurl -ljson-c' \
		'BLOCKDEV_MODULES_PRIVATE_LIBS += $(BDEV_PAC_SYS_LIBS)'
	# By itself, SPDK builds IPsec-MB only if it was configured with --with-crypto.
	add_after Makefile 'DIRS-$(CONFIG_IPSEC_MB) += ipsecbuild' \
		'DIRS-y := $(filter-out ipsecbuild,$(DIRS-y)) ipsecbuild'
	add_after Makefile 'module: lib' 'module: ipsecbuild'
	# As a plugin that is always loaded. From 26.05 on, SPDK's own commands must be in its schema.
	add_after scripts/rpc.py '    plugins = []' \
		'    from spdk.cli import bdev_pac' \
		'    bdev_pac.spdk_rpc_plugin_initialize(subparsers)' \
		"    plugins.append('bdev_pac_rpc')"
}

plan_copies() {
	local file

	for file in "$module"/{Makefile,*.[ch],*.map,*.sh}; do
		# From 26.05 on, SPDK takes a file named *rpc.c for one that its schema describes.
		copies[${file/%rpc.c/rpc_methods.c}]=$file
	done
	# The module needs neither lib/posix nor the file system.
	while read -r file; do
		copies[$module/$file]=$file
	done < <(find lib \( -path lib/posix -o -path lib/fs \) -prune -o -type f -print)
	copies[python/spdk/cli/bdev_pac.py]=scripts/bdev_pac_rpc.py
}

apply() {
	local file

	# This comes first, because check_tree knows the folder by it.
	for file in "$module/Makefile" "${!copies[@]}"; do
		if ! cmp -s "${copies[$file]}" "$tree/$file"; then
			install -D -m "$(stat -c %a "${copies[$file]}")" "${copies[$file]}" "$tree/$file"
		fi
	done
	while read -r file; do
		[[ ${copies[$module/$file]:-} ]] || rm "$tree/$module/$file"
	done < <(find "$tree/$module" -name '*.[ch]' -printf '%P\n')
	for file in "${!edits[@]}"; do
		if [[ $(< "$tree/$file") != "${edits[$file]}" ]]; then
			printf '%s\n' "${edits[$file]}" > "$tree/$file.new"
			chmod --reference="$tree/$file" "$tree/$file.new"
			mv "$tree/$file.new" "$tree/$file"
			# SPDK would not make these lists of its libraries again.
			rm -f "$tree"/build/lib/{libspdk.so*,pkgconfig/spdk_{bdev_modules,syslibs}.pc}
		fi
	done
}

[[ $# == 1 && $1 != -* ]] || die "usage: add_to_spdk.sh TREE"
tree=$(realpath -m "$1")
cd "$top"

check_tree
plan_edits
plan_copies
apply

cat << EOF
bdev_pac is in $tree/$module. Configure SPDK there as usual, and run make.
It needs the headers of tpm2-tss, libcurl and json-c, which '$top/scripts/pkgdep.sh build'
installs on Debian.
In that tree's programs, lvol, raid and gpt will search a bdev only when asked: see bdev_pac_examine.
EOF
