#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Unpack the newest etcd that Debian has, which is in its unstable suite. The system's apt sources
# and its own etcd stay as they are.
# Usage: get_etcd.sh DIR    makes DIR/etcd and DIR/etcdctl

set -euo pipefail

die() {
	echo "get_etcd.sh: $*" >&2
	exit 1
}

private_apt() {
	apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- \
		-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" \
		-o "APT::Sandbox::User=$(id -un)" "$@"
}

dir=$(readlink -m "${1:?}")
# shellcheck disable=SC2016 # apt expands the field
mirror=${PAC_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
[[ $mirror ]] || die "apt knows no Debian archive: run apt-get update, or set PAC_DEBIAN_MIRROR"

mkdir -p "$dir"
work=$(mktemp -d "$dir/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists,cache/archives}/partial
cd "$work"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror sid main" \
	> sources.list
private_apt update --error-on=any
private_apt download etcd-server/sid etcd-client/sid
for package in ./*.deb; do
	dpkg-deb --extract "$package" .
done

usr/bin/etcd --version > version || die "that etcd does not run here: set NEW_ETCD to one that does"
sed -n 1p version
# make looks for etcd, so it comes last.
mv usr/bin/etcdctl usr/bin/etcd "$dir"
