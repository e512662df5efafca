#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Enable and start the service, as far as the operator and policy-rc.d allow. An upgrade never
# restarts it, because that pauses every guest.

set -e

unit=pac_tgt.service

case $1 in
configure | abort-upgrade | abort-deconfigure | abort-remove) ;;
*) exit 0 ;;
esac

# On an upgrade, a unit that the helper has no record of stays as the operator has set it.
if { [ -z "$2" ] || deb-systemd-helper debian-installed $unit; } \
	&& deb-systemd-helper --quiet was-enabled $unit; then
	deb-systemd-helper enable $unit > /dev/null || true
else
	deb-systemd-helper update-state $unit > /dev/null || true
fi

if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl --system daemon-reload > /dev/null || true
	deb-systemd-invoke start $unit > /dev/null || true
fi
