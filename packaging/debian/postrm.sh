#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Not even a purge touches /etc/pac or /var/lib/pac: without its key and anchor, a volume is lost.

set -e

if [ "$1" = purge ]; then
	deb-systemd-helper purge pac_tgt.service > /dev/null || true
fi

if [ "$1" = remove ] && [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl --system daemon-reload > /dev/null || true
fi
