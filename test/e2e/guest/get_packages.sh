#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Unpack Debian's kernel for virtual machines, and busybox. Installing either would change how this
# machine boots.
# Usage: get_packages.sh DIR    makes DIR/vmlinuz, DIR/lib/modules and DIR/bin/busybox

set -euo pipefail

# Debian keeps depmod out of ordinary users' paths.
PATH=$PATH:/usr/sbin:/sbin

rm -rf "${1:?}"
mkdir -p "$1"
cd "$1"

kernel=$(LC_ALL=C apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2 }')
apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$kernel" busybox-static || {
	echo "get_packages.sh: apt's lists may be out of date: run apt-get update" >&2
	exit 1
}
for package in ./*.deb; do
	dpkg-deb --extract "$package" .
	rm "$package"
done

release=${kernel#linux-image-}
depmod --basedir . "$release"
cp "boot/vmlinuz-$release" vmlinuz
