#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The guest's first process. Each line on the second serial port is a script in base64. The reply
# is one line too: the script's exit status, and its output in base64.

set -e

export PATH=/bin
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
modprobe -a virtio_pci virtio_blk virtio_net

# The address that QEMU's user networking expects.
if [ -e /sys/class/net/eth0 ]; then
	ip address add 10.0.2.15/24 dev eth0
	ip link set eth0 up
fi

exec 3<> /dev/ttyS1
stty raw -echo <&3
echo 0 >&3
while read -r script <&3; do
	echo "$script" | base64 -d > /tmp/script
	status=0
	sh -eu -o pipefail /tmp/script < /dev/null > /tmp/output 2>&1 || status=$?
	echo "$status $(base64 -w 0 /tmp/output)" >&3
done
