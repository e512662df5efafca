#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# A guest's end of vm.py. Each line on the second serial port is a script in base64. The reply is
# one line too: the script's exit status, and its output in base64.
# Usage: serve SHELL FOLDER

set -e

exec 3<> /dev/ttyS1
stty raw -echo <&3
echo 0 >&3
while read -r script <&3; do
	echo "$script" | base64 -d > "$2/script"
	status=0
	"$1" -eu -o pipefail "$2/script" < /dev/null > "$2/output" 2>&1 || status=$?
	echo "$status $(base64 -w 0 "$2/output")" >&3
done
