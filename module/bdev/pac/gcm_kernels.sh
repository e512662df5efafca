#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Print the linker flags that take AES-GCM's kernels from IPsec-MB's static library. The code refers
# to them weakly, which extracts nothing from an archive, so this asks for those that exist.
#
# Usage: gcm_kernels.sh ARCHIVE

set -euo pipefail

nm --print-armap "$1" 2> /dev/null | awk '
	$2 == "in" && $1 ~ /^(aes_gcm_enc|imb_aes_gmac_update)_(128|256)_/ &&
	$1 ~ /[86]_(update_)?(vaes_avx512|vaes_avx2|avx512|avx_gen4|sse)$/ {
		printf "-Wl,-u,%s ", $1
	}'
