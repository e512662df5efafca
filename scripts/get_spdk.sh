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

# The tree's folder is named after everything that shapes the build. Raise the revision when
# a step changes what it makes.
revision=1
configure_flags=(
	--with-shared --with-crypto --with-uring --without-uring-zns --disable-tests
	--disable-unit-tests --without-nvme-cuse --without-fsdev --without-aio-fsdev --without-idxd
	--target-arch=nehalem
)
oldest_spdk=26.01
tree_in_tarball=src/nvmeof/gateway/spdk

cache=${PAC_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/bdev_pac}
# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "${VERSION_CODENAME:-sid}")
work=$cache/spdk-$(sha256sum <<< "$revision $release ${configure_flags[*]}" | cut -c1-12)
spdk=$work/spdk

if [[ ${1:-} == --path ]]; then
	echo "$spdk"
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

# apt-get with its own sources, lists and cache: signatures are checked, and the system's
# set-up is untouched.
private_apt() {
	apt-get -q -o "Dir::Etc::SourceList=$work/apt/sources.list" -o Dir::Etc::SourceParts=- \
		-o "Dir::State::Lists=$work/apt/lists" -o "Dir::Cache=$work/apt/cache" \
		-o "APT::Sandbox::User=$(id -un)" "$@"
}

debian_mirror() {
	# shellcheck disable=SC2016 # apt expands the field
	apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

step_download() {
	local mirror=${PAC_DEBIAN_MIRROR:-$(debian_mirror)} suite

	[[ $mirror ]] || die "apt knows no Debian archive: run apt-get update, or set PAC_DEBIAN_MIRROR"
	mkdir -p "$work"/apt/{lists/partial,cache/archives/partial} "$work/download"
	for suite in $(printf '%s\n' "$release" forky sid | sort -u); do
		echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
	done > "$work/apt/sources.list"
	private_apt update
	cd "$work/download"
	# SPDK's fio engine must be compiled against the fio that will load it.
	private_apt source --download-only --tar-only ceph \
		"fio=$(dpkg-query -Wf '${source:Version}' fio)"
}

step_unpack() {
	local depth version

	rm -rf "$spdk" "$work/fio"
	mkdir -p "$spdk" "$work/fio"
	depth=$(($(tr -cd / <<< "$tree_in_tarball" | wc -c) + 2))
	tar -xf "$work"/download/ceph_*.orig.tar.?z -C "$spdk" --strip-components="$depth" \
		--wildcards "*/$tree_in_tarball"
	tar -xf "$work"/download/fio_*.orig.tar.?z -C "$work/fio" --strip-components=1

	version=$(< "$spdk/VERSION")
	dpkg --compare-versions "$version" ge "$oldest_spdk" \
		|| die "Debian's ceph carries SPDK $version, but $oldest_spdk or later is needed: use SPDK_DIR"
	cd "$spdk"
	mend_tree
}

# Three faults keep Ceph's tree from running as shared libraries without hugepages. Each edit
# matches nothing in a tree that no longer has the fault.
mend_tree() {
	# Only the RBD module, which is not built, registers this log component.
	find lib/nvmf -name 'subsystem_rbd_resrv.c' \
		-exec sed -i 's/LOG(reservation,/LOG(nvmf,/' {} +
	# A function that other libraries call is missing from the export list.
	if grep -q spdk_notify_type_register_once lib/notify/notify.c \
		&& ! grep -q spdk_notify_type_register_once lib/notify/spdk_notify.map; then
		sed -i '/global:/a spdk_notify_type_register_once;' lib/notify/spdk_notify.map
	fi
	# DPDK rejects these flags when they come twice, as they do from fio's env_context.
	sed -i -E 's/^(\t\t)(args = .*"--(no-huge|legacy-mem|iova-mode=va)"\)\);)$/\1if (opts->no_huge) \2/' \
		lib/env_dpdk/init.c
}

step_configure() {
	(cd "$work/fio" && ./configure)
	(cd "$spdk" && ./configure "${configure_flags[@]}" --with-fio="$work/fio")
}

step_compile() {
	# A compiler that was killed may have left an empty file that looks up to date.
	find "$spdk" \( -name '*.o' -o -name '*.a' -o -name '*.so*' \) -type f -empty -delete
	make -C "$spdk" -j"$(nproc)"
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

scripts=$(dirname "$(readlink -f "$0")")
mkdir -p "$work"
exec 9> "$work/lock"
flock 9

"$scripts/pkgdep.sh" build spdk
run_step download "downloading the source (250 MB)"
run_step unpack "unpacking into $spdk"
run_step configure "configuring"
run_step compile "compiling (about 8 minutes on two cores; an interrupted build resumes)"
rm -rf "$work/download" "$work/apt"
