# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The versions of SPDK, for the scripts that source this file.
# shellcheck shell=bash disable=SC2034

# The oldest that the module has been checked against.
oldest_spdk=25.09

# What make fetches: SPDK's version, the version of Debian's ceph source that carries it, and the
# SHA-256 of that source's tarball.
known_spdk=26.01.0
known_ceph=20.2.4+ds
known_digest=190b4ca726717069b1d85b613aab99f9976a488129352a66a5ff41ada5d06730

is_at_least() {
	[[ $1 =~ ^[0-9]+\.[0-9]+ ]] && sort -CV <<< "$2"$'\n'"$1"
}
