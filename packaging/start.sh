#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Start pac_tgt for systemd. Until a config is saved, it gets the options that a volume wants, and
# that no RPC can set once it runs.
#
# Usage: start CONFIG [FLAG...]

set -euo pipefail

prefix=$(dirname "$(readlink -f "$0")")/../..
config=${1:?usage: start CONFIG [FLAG...]}

# A config that is there and cannot be read is an error, and so is a link to nowhere.
content=
if [[ -e $config || -L $config ]]; then
	content=$(sed -n '/[[:graph:]]/{s/.*/found/p;q}' "$config")
fi
if [[ ! $content ]]; then
	echo "$config is absent or empty, so the target starts with no volume."
	config=$prefix/share/bdev_pac/first_config.json
fi
exec "$prefix/bin/pac_tgt" --json "$config" "${@:2}"
