#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Install the Debian packages of the named groups that are missing. No service that comes with
# them is started, or left enabled.
# Usage: pkgdep.sh GROUP...

set -euo pipefail

declare -A groups=(
	[build]="build-essential pkg-config python3 libssl-dev uuid-dev libnuma-dev libaio-dev
		libsystemd-dev libtss2-dev libcurl4-openssl-dev libjson-c-dev libkeyutils-dev
		libblkid-dev libmagic-dev libnbd-dev libnl-genl-3-dev libfuse3-dev openssl"
	[spdk]="meson ninja-build nasm python3-pyelftools libcunit1-dev libjson-c-dev libncurses-dev
		autoconf automake libtool help2man liburing-dev patchelf xz-utils
		zlib1g-dev fio"
	[spdk-26.05]="python3-jinja2 python3-tabulate python3-yaml"
	[demo]="fio"
	[test]="libcunit1-dev python3-pytest python3-prometheus-client python3-pytest-xdist fio swtpm tpm2-tools
		etcd-server etcd-client strace iproute2 python3-cryptography keyutils curl jq
		qemu-utils xz-utils zstd bzip2 fdisk dosfstools e2fsprogs fuse3 git rsync sqlite3 stress-ng"
	[install]="patchelf python3-prometheus-client"
	[deb]="dpkg-dev"
	[test-install]="git qemu-user systemd lintian mmdebstrap"
	[bench]="fio python3-matplotlib fuse3 gocryptfs cryfs"
	[guest]="qemu-system-x86 e2fsprogs nvme-cli socat kmod cpio mtools syslinux syslinux-common ovmf
		systemd-boot-efi qemu-block-extra sqlite3"
	[fuzz]="clang libclang-rt-dev"
	[lint]="clang-format cppcheck shellcheck python3-venv libcunit1-dev"
)

# Under make -j several of these may run at once, and apt allows only one.
exec 9< "$0"
flock 9

installed=$(dpkg-query -Wf '${db:Status-Status}:${Package} ' 2> /dev/null) || {
	echo "pkgdep.sh: this is not Debian, so no package is installed for you" >&2
	exit 0
}
missing=()
for group in "$@"; do
	for package in ${groups[$group]:?is not a package group}; do
		[[ " $installed" == *" installed:$package "* ]] || missing+=("$package")
	done
done
((${#missing[@]})) || exit 0

# While systemd counts as offline, it ignores a package's request to start its service.
as_root=(env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")

# The links that enable a service, for systemd and for System V init. A machine may lack either.
boot_links() {
	find /etc/systemd/system -type l ! -lname /dev/null 2> /dev/null || true
	compgen -G '/etc/rc[2-5].d/S*' || true
}

# Only those of the packages that were added here: somebody may have enabled another meanwhile.
disable_new_services() {
	local link files

	files=$(dpkg-query -L "${added[@]}" 2> /dev/null | sed 's|.*/||' || true)
	for link in $(boot_links | grep -vxFf <(echo "$links_before")); do
		grep -qxF "$(basename "$(readlink "$link")")" <<< "$files" || continue
		echo "==> Disabling $link"
		if [[ $link == /etc/rc* ]]; then
			# The name of a disabled script's link starts with K.
			"${as_root[@]}" mv "$link" "${link%/*}/K${link##*/S}"
		else
			"${as_root[@]}" rm "$link"
		fi
	done
}

echo "==> Installing ${missing[*]}"
"${as_root[@]}" apt-get -qq update
install=(apt-get -q -y -o DPkg::Lock::Timeout=600 --no-install-recommends install "${missing[@]}")

# An installation that fails may have enabled some services too.
mapfile -t added < <("${install[@]}" --simulate | sed -n 's/^Inst \([^ ]*\) (.*/\1/p')
links_before=$(boot_links)
trap disable_new_services EXIT
"${as_root[@]}" "${install[@]}"
