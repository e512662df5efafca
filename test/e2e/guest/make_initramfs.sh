#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Write the guest's root file system to standard output: busybox, a few of this machine's tools,
# and the drivers for each transport.
# Usage: make_initramfs.sh DIR STATIC_PROGRAM...    DIR is what get_packages.sh made

set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin
tools=(mkfs.ext4 e2fsck nvme sqlite3)
drivers=(virtio_pci virtio_blk virtio_net nvme-tcp virtio_scsi sd_mod)

debian=$(readlink -f "$1")
shift
release=$(ls "$debian/lib/modules")
modules=lib/modules/$release
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

mkdir "$root"/{bin,dev,etc,mnt,proc,sys,tmp}
install "$(dirname "$0")/init.sh" "$root/init"
install "$(dirname "$0")/serve.sh" "$root/bin/serve"
install "$debian/bin/busybox" "$@" "$root/bin"
ln -s busybox "$root/bin/sh"
ln -s /proc/mounts "$root/etc/mtab"

for tool in "${tools[@]}"; do
	path=$(command -v "$tool")
	install "$path" "$root/bin"
	ldd "$path" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory="$root"
done

modprobe --dirname "$debian" --set-version "$release" --config /dev/null --show-depends \
	--all "${drivers[@]}" | grep -o "$modules/[^ ]*" | sort -u \
	| (cd "$debian" && xargs cp --parents --target-directory="$root")
cp "$debian/$modules"/modules.{order,builtin,builtin.modinfo} "$root/$modules"
depmod --basedir "$root" "$release"

cd "$root"
find . | cpio --quiet --create --format=newc --owner=0:0
