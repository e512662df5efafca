#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# systemd runs this at each boot and each reload, to turn /etc/pactab into units.
#
# Usage: pactab-generator FOLDER...

[ -e /etc/pactab ] || exit 0
exec "$(dirname "$(readlink -f "$0")")/../../../bin/pacctl" pactab --generate "$1" > /dev/null
