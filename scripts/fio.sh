#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# fio, with SPDK's spdk_bdev engine and the bdev_pac module. It is installed as pac_fio.
#
# Usage: fio.sh --spdk_json_conf=bdevs.json --name=job --filename=Pac0 --rw=randwrite ...
#        fio.sh job.fio
#
# The options added here come first, so the caller's replace them. Without free hugepages SPDK
# gets 2 GiB of ordinary memory and no PCI devices; --spdk_mem=MIB changes the amount.
#
# PAC_NO_HUGE=1  do that even if there are free hugepages
# PAC_BUILD      the folder of a "make BUILD=DIR"
# PAC_PRELOAD    one more library to load into fio

set -euo pipefail

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

top=$(dirname "$(dirname "$(readlink -f "$0")")")
fio=$(type -P fio) || die "fio is not installed"

if [[ -d $top/lib/bdev_pac ]]; then
	build=$top
	engine_dir=$top/lib/bdev_pac
	libraries=$engine_dir
else
	build=${PAC_BUILD:-$top/build}
	[[ -e $build/spdk_dir && -e $build/lib/libspdk_bdev_pac.so ]] \
		|| die "the module is not built: run make in $top"
	spdk=$(< "$build/spdk_dir")
	if [[ -d $spdk/build/lib ]]; then
		engine_dir=$spdk/build/fio
		libraries=$spdk/build/lib:$spdk/dpdk/build/lib
	else
		engine_dir=$spdk/lib/fio
		libraries=$spdk/lib
	fi
fi
[[ -e $engine_dir/spdk_bdev ]] || die "$engine_dir has no spdk_bdev: configure SPDK with --with-fio"

options=(--ioengine=spdk_bdev --thread)
if [[ ${PAC_NO_HUGE:-} == 1 ]] || ! grep -q '^HugePages_Free: *[1-9]' /proc/meminfo; then
	# SPDK looks for the last two flags here, and then gives them to DPDK itself. DPDK 25.11
	# refuses a flag that comes twice, but reads nothing after "--".
	options+=(--spdk_mem=2048 "--env_context=--no-pci -- --no-huge --legacy-mem")
fi

# The engine's own thread does the tree's work, and naps between polls for the timer slack.
echo 1 > /proc/self/timerslack_ns

# The engine of a tree that has been through add_to_spdk.sh brings the module with it.
preload=spdk_bdev${PAC_PRELOAD:+:$PAC_PRELOAD}
grep -qE 'libspdk_bdev_pac|bdev_pac_create' "$engine_dir/spdk_bdev" \
	|| preload=libspdk_bdev_pac.so:$preload

# LD_PRELOAD would reach the commands that fio runs too, and the engine loads only into fio.
exec ld.so --library-path "$build/lib:$engine_dir:$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
	--preload "$preload" "$fio" "${options[@]}" "$@"
