# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""scripts/fetch_spdk.sh, with the real apt and a small archive in a folder."""

import hashlib
import io
import subprocess
import tarfile

import pytest

from harness.paths import SCRIPTS
from harness.process import TIMEOUT

KNOWN = "20.2.4+ds"
SPDK_VERSION = "src/nvmeof/gateway/spdk/VERSION"


class Archive:
    def __init__(self, folder):
        self.pool, self.out = folder / "archive", folder / "out"
        self.pool.mkdir()
        self.out.mkdir()
        (self.out / "sources.list").write_text(f"deb-src [trusted=yes] copy:{self.pool} ./\n")
        query = ["dpkg-query", "-Wf", "${source:Upstream-Version} ${source:Version}", "fio"]
        self.add("fio", *subprocess.check_output(query, text=True).split(), "configure", "")

    def add(self, package, upstream, version, path, text):
        """Publish a source that has one file, and return its tarball's digest."""
        tarball = self.pool / f"{package}_{upstream}.orig.tar.gz"
        member = tarfile.TarInfo(f"{package}-{upstream}/{path}")
        member.size = len(text)
        with tarfile.open(tarball, "w:gz") as tar:
            tar.addfile(member, io.BytesIO(text.encode()))
        digest = hashlib.sha256(tarball.read_bytes()).hexdigest()
        with (self.pool / "Sources").open("a") as index:
            index.write(f"Package: {package}\nBinary: {package}\nVersion: {version}\n")
            index.write(f"Checksums-Sha256:\n {digest} {tarball.stat().st_size} {tarball.name}\n\n")
        return digest

    def add_ceph(self, upstream, spdk, path=SPDK_VERSION):
        return self.add("ceph", upstream, f"{upstream}-2", path, f"{spdk}\n")

    def fetch(self, digest="0" * 64):
        argv = [SCRIPTS / "fetch_spdk.sh", self.out, KNOWN, digest]
        return subprocess.run(argv, capture_output=True, text=True, check=False, timeout=TIMEOUT)

    def taken(self):
        assert (self.out / "fio/configure").exists()
        return [(self.out / name).read_text().strip() for name in ("spdk/VERSION", "digest")]


@pytest.fixture
def archive(folder):
    return Archive(folder)


def test_the_known_version_is_preferred_to_a_later_one(archive):
    archive.add_ceph("21.1.0", "26.05.0")
    digest = archive.add_ceph(KNOWN, "26.01.0")
    done = archive.fetch(digest)
    assert done.returncode == 0, done.stderr
    assert "no longer" not in done.stderr
    assert archive.taken() == ["26.01.0", digest]


def test_another_digest_is_refused_before_anything_is_unpacked(archive):
    digest = archive.add_ceph(KNOWN, "26.01.0")
    archive.add_ceph("21.1.0", "26.05.0")
    done = archive.fetch()
    assert done.returncode == 1
    assert f"has the SHA-256 {digest}, but should have {'0' * 64}" in done.stderr
    assert not (archive.out / "spdk").exists()


def test_the_nearest_usable_version_replaces_one_that_is_gone(archive):
    archive.add_ceph("20.2.11", "26.09.0")
    archive.add_ceph("20.2.5", "26.01.0", path="src/elsewhere/VERSION")
    archive.add_ceph("20.2.6", "25.05.0")
    digest = archive.add_ceph("20.2.7", "26.05.0")
    done = archive.fetch()
    assert done.returncode == 0, done.stderr
    assert f"the archive no longer has ceph {KNOWN}" in done.stderr
    assert "taking SPDK 26.05.0 from ceph 20.2.7-2" in done.stderr
    assert archive.taken() == ["26.05.0", digest]


def test_an_earlier_version_is_never_taken(archive):
    archive.add_ceph("20.2.3+ds", "26.01.0")
    done = archive.fetch()
    assert done.returncode == 1
    assert f"no ceph, from {KNOWN} on" in done.stderr
    assert not (archive.out / "digest").exists()
