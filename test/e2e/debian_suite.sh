# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
# shellcheck shell=bash
#
# For scripts that take packages from a suite of Debian's choice. The system's apt sources and its
# own packages stay as they are.

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# Run apt-get or apt-cache on the suite alone.
suite_apt() {
	"$1" -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- \
		-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" \
		-o "APT::Sandbox::User=$(id -un)" "${@:2}"
}

# Arguments: the suite, and a folder. It changes to a new folder in there, $work, which goes when
# the script ends. It sets $mirror too.
suite_enter() {
	# shellcheck disable=SC2016 # apt expands the field
	mirror=${PAC_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
	[[ $mirror ]] || die "apt knows no Debian archive: run apt-get update, or set PAC_DEBIAN_MIRROR"

	mkdir -p "$2"
	work=$(mktemp -d "$2/work.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	mkdir -p "$work"/{lists,cache/archives}/partial
	cd "$work" || exit
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $1 main" \
		> sources.list
	suite_apt apt-get update --error-on=any
}

# Unpack these packages into $work.
suite_unpack() {
	local package

	suite_apt apt-get download "$@"
	for package in ./*.deb; do
		dpkg-deb --extract "$package" .
	done
}
