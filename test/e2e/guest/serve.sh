#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# A guest's end of vm.py. Each line on the second serial port is a script in base64. The reply is
# one line too: the script's exit status, and its output in base64.
# Usage: serve [SHELL]

set -e

exec 3<> /dev/ttyS1
stty raw -echo <&3
echo 0 >&3
while read -r script <&3; do
	echo "$script" | base64 -d > /tmp/script
	status=0
	"${1:-sh}" -eu -o pipefail /tmp/script < /dev/null > /tmp/output 2>&1 || status=$?
	echo "$status $(base64 -w 0 /tmp/output)" >&3
done
