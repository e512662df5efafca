#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Unpack the newest etcd that Debian has, which is in its unstable suite.
# Usage: get_etcd.sh DIR    makes DIR/etcd and DIR/etcdctl

set -euo pipefail

# shellcheck source=test/e2e/debian_suite.sh
. "$(dirname "$0")/debian_suite.sh"

dir=$(readlink -m "${1:?}")
suite_enter sid "$dir"
suite_unpack etcd-server/sid etcd-client/sid

usr/bin/etcd --version > version || die "that etcd does not run here: set NEW_ETCD to one that does"
sed -n 1p version
# make looks for etcd, so it comes last.
mv usr/bin/etcdctl usr/bin/etcd "$dir"
