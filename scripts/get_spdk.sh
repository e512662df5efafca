#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Build SPDK, with DPDK, IPsec-MB and isa-l_crypto, once, in a cache outside the checkout.
# Debian has no SPDK package, but its ceph source package carries a complete tree.
#
# Usage: get_spdk.sh           build, or resume an interrupted build
#        get_spdk.sh --path    print where the tree is, or will be
#
# PAC_CACHE          the cache (default: ~/.cache/bdev_pac)
# PAC_DEBIAN_MIRROR  the archive to download from (default: the one that apt uses)

set -euo pipefail

scripts=$(dirname "$(readlink -f "$0")")
# shellcheck source=scripts/spdk_versions.sh
. "$scripts/spdk_versions.sh"

# The tree's folder is named after everything that shapes the build. Raise the revision when
# a step changes what it makes.
revision=2
configure_flags=(
	--with-shared --with-crypto --with-uring --without-uring-zns --disable-tests
	--disable-unit-tests --without-nvme-cuse --without-fsdev --without-aio-fsdev --without-idxd
	--target-arch=nehalem
)

cache=${PAC_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/bdev_pac}
# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "${VERSION_CODENAME:-sid}")

# Arguments: SPDK's version, and the digest of the tarball that holds it.
folder_name() {
	echo "spdk-$1-$(sha256sum <<< "$2 $revision $release ${configure_flags[*]}" | cut -c1-12)"
}

work=$cache/$(folder_name "$known_spdk" "$known_digest")

if [[ ${1:-} == --path ]]; then
	echo "$work/spdk"
	exit 0
fi
[[ ! -e $work/done.compile ]] || exit 0

# DPDK needs Debian's python3, which has pyelftools. The caller's make must not steer SPDK's.
export PATH=/usr/bin:$PATH
unset MAKEFLAGS MAKELEVEL MFLAGS CFLAGS LDFLAGS SPDK_DIR DESTDIR PREFIX

die() {
	echo "get_spdk.sh: $*" >&2
	exit 1
}

debian_mirror() {
	# shellcheck disable=SC2016 # apt expands the field
	apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

step_fetch() {
	local mirror=${PAC_DEBIAN_MIRROR:-$(debian_mirror)} suite

	[[ $mirror ]] || die "apt knows no Debian archive: run apt-get update, or set PAC_DEBIAN_MIRROR"
	for suite in $(printf '%s\n' "$release" forky sid | sort -u); do
		echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
	done > "$work/sources.list"
	"$scripts/fetch_spdk.sh" "$work" "$known_ceph" "$known_digest" 2>&3
	cd "$work/spdk"
	mend_tree
}

# A later SPDK gets a folder of its own name, and the known one's name becomes a link to that.
name_folder() {
	local name

	name=$(folder_name "$(< "$work/spdk/VERSION")" "$(< "$work/digest")")
	if [[ ! -L $work && $work != "$cache/$name" ]]; then
		# One may be left from before the link was removed.
		if [[ -e $cache/$name ]]; then
			rm -r "$work"
		else
			mv -T "$work" "$cache/$name"
		fi
		ln -sT "$name" "$work"
	fi
	work=$cache/$name
}

# Two faults keep Ceph's tree from running as shared libraries. Each edit matches nothing in a tree
# that no longer has the fault.
mend_tree() {
	# Only the RBD module, which is not built, registers this log component.
	find lib/nvmf -name 'subsystem_rbd_resrv.c' \
		-exec sed -i 's/LOG(reservation,/LOG(nvmf,/' {} +
	# A function that other libraries call is missing from the export list.
	if grep -q spdk_notify_type_register_once lib/notify/notify.c \
		&& ! grep -q spdk_notify_type_register_once lib/notify/spdk_notify.map; then
		sed -i '/global:/a spdk_notify_type_register_once;' lib/notify/spdk_notify.map
	fi
}

step_configure() {
	(cd "$work/fio" && ./configure)
	(cd "$work/spdk" && ./configure "${configure_flags[@]}" --with-fio="$work/fio")
}

step_compile() {
	# A compiler that was killed may have left an empty file that looks up to date.
	find "$work/spdk" \( -name '*.o' -o -name '*.a' -o -name '*.so*' \) -type f -empty -delete
	make -C "$work/spdk" -j"$(nproc)"
}

# Run a step unless it has finished before, with its output in a log and a line of progress
# now and then.
run_step() {
	local step=$1 what=$2 log=$work/$1.log

	[[ ! -e $work/done.$step ]] || return 0
	echo "==> SPDK: $what"
	set +e
	(set -e && "step_$step") 2>&1 | tee "$log" | show_progress
	local status=${PIPESTATUS[0]}
	set -e
	if ((status != 0)); then
		tail -n 30 "$log" >&2
		die "the $step step failed; its whole output is in $log"
	fi
	sync -f "$work"
	touch "$work/done.$step"
}

show_progress() {
	local line next=$((SECONDS + 15))

	while read -r line; do
		if ((SECONDS >= next)); then
			printf '    %d:%02d  %.70s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$line"
			next=$((SECONDS + 15))
		fi
	done
}

mkdir -p "$cache"
exec 9> "$work.lock"
flock 9
# A link may have outlived its folder.
[[ -e $work ]] || rm -f "$work"
mkdir -p "$work"
# What a step writes here is shown at once, instead of being logged.
exec 3>&2

"$scripts/pkgdep.sh" build spdk
run_step fetch "downloading and unpacking the source (250 MB)"
name_folder
if is_at_least "$(< "$work/spdk/VERSION")" 26.05; then
	"$scripts/pkgdep.sh" spdk-26.05
fi
run_step configure "configuring in $work/spdk"
run_step compile "compiling (about 8 minutes on two cores; an interrupted build resumes)"
