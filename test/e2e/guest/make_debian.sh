#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Make the disk of a Debian guest that boots with systemd. It has this machine's release, which the
# package is built for, and the stock kernels of Debian 12 and 13.
# Usage: make_debian.sh DIR DEPENDS    makes DIR/root.img, DIR/vmlinuz-SUITE and DIR/initrd-SUITE

set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin
source_dir=$(dirname "$(readlink -f "$0")")
# shellcheck source=test/e2e/debian_suite.sh
. "$source_dir/../debian_suite.sh"

dir=$(readlink -m "${1:?}")
depends=$2
# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
packages=systemd,systemd-sysv,udev,kmod,dbus,e2fsprogs,fdisk,procps,sqlite3,fio,socat,cryptsetup-bin,dmsetup
root=$dir/root

# The disk's driver is a module. Debian's own initramfs would take long on an emulated CPU.
make_initrd() {
	local version=$1 module

	mkdir -p initrd/{dev,root}
	cp "$(find . -type f -path '*/bin/busybox')" initrd
	{
		echo '#!/busybox sh'
		modprobe --dirname "$root/usr" --set-version "$version" --config /dev/null \
			--show-depends --all virtio_pci virtio_blk ext4 \
			| awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
			xz --decompress --force --stdout "$module" > "initrd/$(basename "$module" .xz)"
			echo "/busybox insmod /$(basename "$module" .xz)"
		done
		echo '/busybox mount -t devtmpfs dev /dev'
		echo '/busybox mount -t ext4 -o ro /dev/vda /root'
		echo 'exec /busybox switch_root /root /sbin/init'
	} > initrd/init
	chmod +x initrd/init
	(cd initrd && find . | cpio --quiet --create --format=newc --owner=0:0)
}

add_kernel() (
	suite_enter "$1" "$dir"
	kernel=$(LC_ALL=C suite_apt apt-cache depends linux-image-cloud-amd64 \
		| awk '$1 == "Depends:" && /linux-image/ { print $2 }')
	version=${kernel#linux-image-}
	suite_unpack "$kernel" busybox-static
	mkdir -p "$root/usr/lib/modules"
	mv "$(find . -type d -path "*/modules/$version")" "$root/usr/lib/modules"
	depmod --basedir "$root/usr" "$version"
	cp "boot/vmlinuz-$version" "$dir/vmlinuz-$1"
	make_initrd "$version" > "$dir/initrd-$1"
)

make_root() (
	suite_enter "$release" "$dir"
	# apt downloads as a user who may not enter the cache.
	# shellcheck disable=SC2016 # mmdebstrap's shell expands these
	unshare --mount mmdebstrap --quiet --variant=apt --include="$packages" \
		--aptopt='APT::Sandbox::User "root"' \
		--customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq -o DPkg::Chroot-Directory="$1" satisfy '"${depends@Q}" \
		"$release" "$root" "$mirror" > /dev/null
)

configure_root() {
	install "$source_dir/serve.sh" "$root/usr/local/bin/serve"
	install -m 644 "$source_dir/serve.service" "$root/etc/systemd/system"
	systemctl --quiet --root="$root" enable serve.service
	# Timers would work at any moment, and the rest only slows the boot down.
	systemctl --quiet --root="$root" mask getty.target timers.target e2scrub_reap.service \
		systemd-{logind,binfmt,update-utmp,update-utmp-runlevel,random-seed}.service \
		{dev-hugepages,dev-mqueue,sys-kernel-{debug,tracing,config},sys-fs-fuse-connections}.mount \
		modprobe@{configfs,drm,efi_pstore,fuse,loop}.service
	printf 'blacklist %s\n' ata_piix ata_generic > "$root/etc/modprobe.d/unused.conf"
	echo '/dev/vda / ext4 defaults 0 0' > "$root/etc/fstab"
	echo guest > "$root/etc/hostname"
	systemd-machine-id-setup --root="$root" 2> /dev/null
}

mkdir -p "$dir"
make_root
add_kernel bookworm
add_kernel trixie
configure_root
mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 -d "$root" "$dir/root.img" 2G > /dev/null
rm -rf "$root"
