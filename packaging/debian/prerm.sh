#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Stopping the service seals its volumes. An upgrade leaves it running.

set -e

# Without pacctl, nothing could close them, or open them at the next boot.
if [ "$1" = remove ] && [ -z "$DPKG_ROOT" ] && [ -n "$(ls /dev/pac 2> /dev/null)" ]; then
	echo "bdev-pac: close the volumes in /dev/pac first, and take them out of /etc/fstab" >&2
	exit 1
fi

if [ "$1" = remove ] && [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	deb-systemd-invoke stop pac_tgt.service > /dev/null || true
fi
