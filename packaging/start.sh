#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Start pac_tgt for systemd, wherever the prefix is.
#
# Usage: start CONFIG [FLAG...]

set -euo pipefail

exec "$(dirname "$(readlink -f "$0")")/../../bin/pac_tgt" --on-demand --keep-config "$@"
