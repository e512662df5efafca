#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Unpack SPDK from Debian's ceph source into DIR/spdk, and the installed fio's source into DIR/fio.
# DIR/sources.list names the archive, and DIR/digest gets the SHA-256 of ceph's tarball.
#
# Usage: fetch_spdk.sh DIR VERSION DIGEST
#
# ceph's tarball of that upstream VERSION must have that DIGEST. Debian drops old versions, so if
# it is gone, the nearest later one that carries a usable SPDK is taken, on Debian's signature.

set -euo pipefail

# shellcheck source=scripts/spdk_versions.sh
. "$(dirname "$(readlink -f "$0")")/spdk_versions.sh"

tree_in_tarball=src/nvmeof/gateway/spdk

say() {
	echo "fetch_spdk.sh: $*" >&2
}

die() {
	say "$@"
	exit 1
}

# apt with its own sources, lists and cache: signatures are checked, and the system's set-up is
# untouched.
private_apt() {
	"$1" -q -o "Dir::Etc::SourceList=$dir/sources.list" -o Dir::Etc::SourceParts=- \
		-o "Dir::State::Lists=$dir/apt/lists" -o "Dir::Cache=$dir/apt/cache" \
		-o "APT::Sandbox::User=$(id -un)" "${@:2}"
}

download() {
	rm -f "$1"_*
	private_apt apt-get source --download-only --tar-only "$1=$2"
}

# Of a package's version, the part that names its tarball.
upstream() {
	local version=${1#*:}

	echo "${version%-*}"
}

# The archive's versions of ceph from the wanted one on, the oldest first.
candidates() {
	local version

	for version in $(private_apt apt-cache showsrc --only-source ceph \
		| sed -n 's/^Version: //p' | sort -uV); do
		if dpkg --compare-versions "$(upstream "$version")" ge "$wanted"; then
			echo "$version"
		fi
	done
}

unpack_spdk() {
	local depth=$(($(tr -cd / <<< "$tree_in_tarball" | wc -c) + 2))

	rm -rf "$dir/spdk" && mkdir "$dir/spdk" \
		&& tar -xf ceph_*.orig.tar.?z -C "$dir/spdk" --strip-components="$depth" \
			--wildcards "*/$tree_in_tarball"
}

fetch_spdk() {
	local version digest

	for version in $(candidates); do
		download ceph "$version"
		digest=$(sha256sum ceph_*.orig.tar.?z | cut -d' ' -f1)
		if [[ $(upstream "$version") != "$wanted" ]]; then
			say "the archive no longer has ceph $wanted, whose SPDK is the tested one:" \
				"trying ceph $version"
		elif [[ $digest != "$wanted_digest" ]]; then
			die "the source of ceph $wanted has the SHA-256 $digest, but should have" \
				"$wanted_digest: use another archive, or SPDK_DIR"
		fi
		if unpack_spdk && is_at_least "$(cat "$dir/spdk/VERSION")" "$oldest_spdk"; then
			say "taking SPDK $(< "$dir/spdk/VERSION") from ceph $version"
			echo "$digest" > "$dir/digest"
			return
		fi
		if [[ $digest == "$wanted_digest" ]]; then
			die "the source of ceph $wanted could not be unpacked in $dir: is the disk full?"
		fi
		say "ceph $version does not carry SPDK $oldest_spdk or later"
	done
	die "the archive has no ceph, from $wanted on, that carries a usable SPDK: use SPDK_DIR"
}

# SPDK's fio engine must be compiled against the fio that will load it.
fetch_fio() {
	download fio "$(dpkg-query -Wf '${source:Version}' fio)"
	rm -rf "$dir/fio"
	mkdir "$dir/fio"
	tar -xf fio_*.orig.tar.?z -C "$dir/fio" --strip-components=1
}

(($# == 3)) || die "usage: fetch_spdk.sh DIR VERSION DIGEST"
dir=$(readlink -f "$1")
wanted=$2
wanted_digest=$3

mkdir -p "$dir"/apt/{lists/partial,cache/archives/partial,download}
cd "$dir/apt/download"
private_apt apt-get update
fetch_spdk
fetch_fio
rm -r "$dir/apt"
