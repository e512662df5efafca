# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl import: images that are packed, that name other files, or that have other sectors."""

import ctypes
import gzip
import json
import lzma
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from disks import convert, partitioned, tool
from harness import config
from harness.config import BLOCK, KIB, MIB, TIB
from harness.process import Process, wait_for
from harness.volume import Code
from pacctl import PACCTL, SIZE, Offline, Status, refused, result, run

# Its data neither begins nor ends on a chunk, and it is shorter than the volume.
DISK = bytes(MIB + 512) + random.Random(1).randbytes(300 * KIB) + bytes(MIB) + b"end".rjust(512)
FILTERS = {".gz": "gzip", ".xz": "xz", ".zst": "zstd", ".bz2": "bzip2"}
SECRET = b"a host's secret ".ljust(MIB, b".")
LANDLOCK_CREATE_RULESET = 444


def soil(volume):
    volume.do("import", "--force", "-", input=b"old data")


def holding_data(folder, *shape):
    volume = Offline(folder)
    volume.do("format", f"--size-mib={SIZE // MIB}", *shape)
    soil(volume)
    return volume


@pytest.fixture
def volume(folder):
    """It holds data, which a refusal must leave alone."""
    return holding_data(folder)


@pytest.fixture
def new(folder):
    """A key, with neither a base nor an anchor."""
    new = Offline(folder, name="new")
    new.image.unlink()
    return new


@pytest.fixture
def raw(folder):
    (raw := folder / "disk").write_bytes(DISK)
    return raw


def pack(raw, suffix, *options):
    packed = raw.with_name(raw.name + suffix)
    if suffix not in FILTERS:
        return convert(raw, packed, *options)
    packed.write_bytes(tool(FILTERS[suffix], "-1c", raw))
    return packed


def refusal(volume, *words, status=Status.USAGE, code=Code.INVALID, **options):
    return volume.refuses(status, code, "import", "--force", *words, **options)


def padded(data):
    return data.ljust(SIZE, b"\0")


@pytest.mark.parametrize(
    "how",
    [
        *FILTERS,
        ".qcow2",
        ".qcow2 -c",
        ".qcow2 -o compat=0.10,cluster_size=512",
        ".vmdk",
        ".vmdk -o subformat=streamOptimized",
        ".vhdx",
    ],
)
def test_a_packed_image_is_unpacked_by_its_name_or_by_the_flag(folder, volume, raw, how):
    packed = pack(raw, *how.split())
    name = FILTERS.get(packed.suffix, packed.suffix[1:])
    found = volume.do("import", "--force", packed)
    assert (found["image_format"], found["image_bytes"]) == (name, len(DISK))
    assert volume.contents() == padded(DISK)

    soil(volume)
    odd = packed.rename(folder / "json:{a, b}.img")
    assert f"--image-format {name}" in refusal(volume, odd)
    assert f"--image-format {name}" in refusal(volume, "-", input=odd.read_bytes())
    with open(odd, "rb") as file:
        volume.do("import", "--force", "--image-format", name, "-", stdin=file)
    assert volume.contents() == padded(DISK)


def test_a_pipe_may_be_compressed_but_holds_no_qcow2_image(volume, raw):
    qcow2 = pack(raw, ".qcow2").read_bytes()
    assert "in a file" in refusal(volume, "--image-format=qcow2", "-", input=qcow2)
    assert "qcow2" in refusal(volume, "--image-format=gzip", "-", input=gzip.compress(qcow2))
    members = gzip.compress(DISK[:MIB]) + gzip.compress(DISK[MIB:])
    volume.do("import", "--force", "--image-format=gzip", "-", input=members)
    assert volume.contents() == padded(DISK)

    done = run(*volume.words("import", "--force", "--image-format=gzip", "-"), input=members[:-9])
    assert done.returncode == Status.FAILED and b"only a part" in done.stderr


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("vdi", "qemu-img convert -O vdi disk image"),
        ("vhd", "qemu-img convert -O vpc disk image"),
        ("qed", "qemu-img convert -O qed disk image"),
        ("parallels", "qemu-img convert -O parallels disk image"),
        ("lzma", "xz -0c --format=lzma disk > image"),
        ("tar", "tar -cf image disk && rm disk"),
    ],
)
def test_another_format_is_refused_with_a_command_that_works(folder, volume, raw, name, make):
    tool("sh", "-c", make, cwd=folder)
    message = refusal(volume, folder / "image")
    assert f"a {name} file" in message
    command = re.search(r"'([^']*IMAGE[^']*)'", message)[1].replace("IMAGE", "image")
    pacctl = " ".join(map(str, [PACCTL, *volume.words("import", "--force")]))
    tool("sh", "-c", command.replace("pacctl import ...", pacctl), cwd=folder)
    if "pacctl" not in command:
        volume.do("import", "--force", raw if name == "tar" else folder / "new.qcow2")
    assert volume.contents() == padded(DISK)


def test_what_else_cannot_be_read_is_named(folder, volume, raw):
    tool("python3", "-m", "zipfile", "-c", folder / "archive", raw)
    assert "zip" in refusal(volume, folder / "archive")
    tool("qemu-img", "convert", "-O", "vpc", "-o", "subformat=fixed", raw, folder / "fixed.VHD")
    assert "-f vpc" in refusal(volume, folder / "fixed.VHD")
    message = refusal(volume, pack(pack(raw, ".qcow2"), ".xz"))
    assert "qcow2" in message and "xz -dc" in message
    assert "qcow2, vmdk" in refusal(volume, "--image-format=dmg", raw)
    assert "512 or 4096" in refusal(volume, "--sector-size=1k", raw)
    assert "--create" in refusal(volume, "--block-size=512", raw)
    absent = {"status": Status.FAILED, "code": Code.UNSUPPORTED, "env": {**os.environ, "PATH": "/"}}
    assert "qemu-utils" in refusal(volume, folder / "disk.qcow2", **absent)
    assert "package zstd" in refusal(volume, pack(raw, ".zst"), **absent)


@pytest.mark.parametrize("suffix", [".qcow2", ".vmdk", ".gz"])
def test_a_disk_that_its_guest_made_look_packed_comes_back_as_it_was(folder, volume, raw, suffix):
    data, saved = padded(pack(raw, suffix).read_bytes()), folder / "saved.raw"
    volume.do("import", "--force", "--image-format=raw", "-", input=data)
    volume.do("export", saved)
    soil(volume)
    assert "--image-format raw" in refusal(volume, saved)
    assert "--image-format raw" in refusal(volume, pack(saved, ".zst"))
    volume.do("import", "--force", "--image-format=raw", saved)
    assert volume.contents() == data


@pytest.mark.parametrize("suffix", [*FILTERS, ".qcow2", ".vmdk", ".vhdx"])
def test_a_file_that_is_cut_short_or_misnamed_overwrites_nothing(volume, raw, suffix):
    packed = pack(raw, suffix)
    size = packed.stat().st_size
    os.truncate(packed, size - 9 if suffix in FILTERS else size * 9 // 16)
    assert "cannot read" in refusal(volume, packed, status=Status.FAILED, code=Code.IO)
    if suffix != ".vmdk":
        packed.write_bytes(DISK)
        assert "--image-format" in refusal(volume, packed, status=Status.FAILED, code=Code.IO)


def test_damage_that_only_unpacking_shows_overwrites_nothing(volume, raw):
    checksummed = bytearray(gzip.compress(DISK, 0))
    checksummed[-MIB // 2] ^= 1
    (spoilt := raw.with_name("spoilt.gz")).write_bytes(checksummed)
    assert "crc error" in refusal(volume, spoilt, status=Status.FAILED, code=Code.IO)

    packed = pack(raw, ".qcow2", "-c")
    data = packed.read_bytes().rstrip(b"\0")
    packed.write_bytes(data[:-64] + b"\xff" * (packed.stat().st_size - len(data) + 64))
    tool("qemu-img", "check", packed)
    assert "cannot read" in refusal(volume, packed, status=Status.FAILED, code=Code.IO)


def test_an_image_too_large_is_refused_without_unpacking_it_all(folder, volume):
    """Unpacking all of either would outlast the timeout."""
    (bomb := folder / "bomb.xz").write_bytes(lzma.compress(bytes(16 * MIB), preset=0) * 2048)
    tool("qemu-img", "create", "-f", "qcow2", folder / "vast.qcow2", "100T")
    for image in (bomb, folder / "vast.qcow2"):
        assert "grow the volume" in refusal(volume, image, code=Code.BASE_TOO_SMALL)


def test_the_image_of_a_machine_that_runs_is_refused(folder, volume, raw):
    image = pack(raw, ".qcow2")
    argv = ["qemu-system-x86_64", "-S", "-nodefaults", "-display", "none"]
    with Process([*argv, "-drive", f"file={image},format=qcow2"], folder) as qemu:
        wait_for(lambda: qemu.check_running() or holds_a_lock(image), "QEMU's lock")
        assert "lock" in refusal(volume, image, status=Status.FAILED, code=Code.IO)


def holds_a_lock(path):
    """Byte 101 is the one by which QEMU says that it writes."""
    return f":{path.stat().st_ino} 100 101" in Path("/proc/locks").read_text()


def naming_a_file(folder, how):
    """An image whose disk is the file that holds SECRET."""
    (secret := folder / "secret").write_bytes(SECRET)
    image = folder / ("image.vmdk" if how.startswith("vmdk") else "image.qcow2")
    create = ["qemu-img", "create", "-f", image.suffix[1:]]
    descriptor = (
        '# Disk DescriptorFile\nCID=1\nparentCID=ffffffff\ncreateType="monolithicFlat"\n'
        f'RW 2048 FLAT "{secret}" 0\n'
    ).encode()
    if how == "backing file":
        tool(*create, "-F", "raw", "-b", secret.name, image)
    elif how == "data file":
        tool(*create, "-o", f"data_file={secret},data_file_raw=on", image, "1M")
        secret.write_bytes(SECRET)
    elif how == "vmdk parent":
        tool(*create, "-F", "vmdk", "-b", pack(secret, ".vmdk"), image)
    elif how == "vmdk extent":
        image.write_bytes(descriptor)
    else:
        # A sparse header with no capacity, which points to a descriptor in the second sector.
        image.write_bytes((b"KDMV\1".ljust(28, b"\0") + b"\1").ljust(512, b"\0") + descriptor)
    return image


@pytest.mark.parametrize(
    "how", ["backing file", "data file", "vmdk parent", "vmdk extent", "vmdk hidden extent"]
)
def test_other_files_are_read_only_on_the_operators_word(folder, volume, how):
    image = naming_a_file(folder, how)
    assert "--allow-other-files" in refusal(volume, image)
    assert "--image-format" in refusal(volume, shutil.copy(image, folder / "unnamed"))
    volume.do("import", "--force", "--allow-other-files", image.name, cwd=folder)
    assert volume.contents() == padded(SECRET)


@pytest.mark.parametrize("kind", ["backing file", "flat extent"])
def test_another_file_that_is_cut_short_is_refused(folder, volume, raw, kind):
    def qemu_img(*words):
        subprocess.run(["qemu-img", *words], cwd=folder, check=True, capture_output=True)

    if kind == "backing file":
        top, other = folder / "top.qcow2", folder / "under.qcow2"
        qemu_img("convert", "-Oqcow2", raw, other)
        qemu_img("create", "-fqcow2", "-Fqcow2", "-b", other, top)
    else:
        top, other = folder / "top.vmdk", folder / "top-flat.vmdk"
        qemu_img("convert", "-Ovmdk", "-osubformat=monolithicFlat", raw, top)
    volume.do("import", "--force", "--allow-other-files", top)
    os.truncate(other, other.stat().st_size // 2)
    volume.refuses(Status.FAILED, Code.IO, "import", "--force", "--allow-other-files", top)


@pytest.mark.parametrize("how", ["data file", "vmdk extent"])
def test_an_image_that_changes_after_the_check_reads_no_other_file(folder, volume, how):
    if ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, 1) < 0:
        pytest.skip("this kernel has no Landlock")
    image, harmless = naming_a_file(folder, how), (b"KDMV" + b"\1" * 16).hex()
    # Only pacctl's own read of the header is answered falsely.
    lie = ["strace", "-o/dev/null", f"-P{image}", f"--inject=pread64:poke_exit=@arg2={harmless}"]
    message = refusal(volume, image, status=Status.FAILED, code=Code.IO, under=lie)
    assert "Permission denied" in message


def test_unpacking_writes_no_file(folder, volume, raw):
    for suffix in (".qcow2", ".xz"):
        trace = ["strace", "-f", f"-o{folder}/trace", "-e", "trace=open,openat,creat"]
        volume.do("import", "--force", pack(raw, suffix), under=trace)
        calls = (folder / "trace").read_text()
        made = re.findall(r'"([^"]*)", [^)]*O_(?:CREAT|TMPFILE)', calls)
        assert made
        # What remains is the anchor's and the witness's, whose names are relative.
        assert [name for name in made if "/" in name] == []


@pytest.mark.parametrize(
    ("script", "sector_size"),
    [
        ("label: gpt\nsize=1MiB\n", 512),
        ("label: gpt\nsize=1MiB\n", 4096),
        ("label: dos\nstart=2048\n", 512),
        ("label: dos\nstart=63, size=64\n", 512),
        ("label: dos\nstart=256\n", 512),
        ("label: dos\nstart=4096, type=5\nstart=6144\n", 512),
        ("label: dos\nstart=256\n", 4096),
        ("mkfs.fat", 512),
        ("mkfs.ext2 -b 1024", 512),
    ],
)
def test_the_sector_size_must_suit_the_volume(folder, new, script, sector_size):
    if script.startswith("mkfs"):
        tool(*script.split(), raw := config.sparse_file(folder / "disk", SIZE))
    else:
        raw = partitioned(folder / "disk", SIZE, script, sector_size)
    other, data = 4096 + 512 - sector_size, raw.read_bytes()
    volume = holding_data(folder, f"--block-size={other}")
    assert f"sectors of {sector_size} bytes" in refusal(volume, raw)
    assert "--sector-size" in refusal(new, "--create", f"--block-size={other}", raw)
    volume.do("import", "--force", f"--sector-size={other}", raw)
    assert volume.contents() == data

    found = new.do("import", "--create", raw)
    assert (found["block_size"], found["size_mib"]) == (sector_size, SIZE // MIB)
    assert new.contents() == data


def test_a_pipe_and_a_packed_image_have_their_sector_size_checked_too(folder, volume):
    for table in ("gpt", "dos"):
        data = partitioned(folder / table, SIZE, f"label: {table}\nsize=1MiB\n").read_bytes()
        assert "sectors of 512 bytes" in refusal(volume, "-", input=data)
        assert "sectors of 512 bytes" in refusal(volume, pack(folder / table, ".qcow2"))


def test_create_makes_the_least_bases_that_hold_the_image(folder, new, raw):
    new.more = ["--meta", meta := folder / "meta"]
    found = new.do("import", "--create", "--tree=dmt", pack(raw, ".xz"))
    assert (found["size_mib"], found["block_size"], found["tree"]) == (3, BLOCK, "dmt")
    needs = result("size", "--size-mib=3", "--tree=dmt", "--two-bases")
    sizes = [base.stat().st_size // MIB for base in (new.image, meta)]
    assert sizes == [needs["base_mib"], needs["meta_mib"]]
    assert new.contents() == DISK.ljust(3 * MIB, b"\0")


def test_create_skips_what_a_large_image_leaves_blank(folder, new):
    """Reading a terabyte would outlast the timeout."""
    tool("qemu-img", "create", "-f", "qcow2", image := folder / "large.qcow2", "1T")
    tool("qemu-io", "-c", f"write -P 7 {TIB - 5 * BLOCK} 512", image)
    found = new.do("import", "--create", image)
    assert (found["size_mib"], found["data_bytes"]) == (TIB // MIB, BLOCK)
    new.do("export", out := folder / "out")
    with open(out, "rb") as file:
        file.seek(TIB - 5 * BLOCK - 1)
        assert file.read(514) == b"\0" + b"\7" * 512 + b"\0"


def test_create_overwrites_nothing_unasked_and_leaves_nothing_behind(folder, volume, new, raw):
    assert "--size-mib" in refusal(new, "--create", "-", input=DISK)
    refusal(new, "--create", "--size-mib=2", raw, code=Code.BASE_TOO_SMALL)
    taken = {"status": Status.ANCHOR, "code": Code.ANCHOR_TAKEN}
    refusal(new, "--create", raw, anchor=volume.params["anchor"], **taken)
    refusal(volume, "--create", raw, **taken)
    words = volume.words("import", "--create", raw, anchor=new.params["anchor"])
    refused(folder, Status.REFUSED, Code.BASE_NOT_BLANK, *words)

    # A mistyped device, in a /dev of the test's own.
    script = 'mount -t tmpfs tmpfs /dev && "$@"; status=$?; test -z "$(ls /dev)" && exit $status'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    words = ["import", "--create", "-b", "/dev/absent", "-k", new.key, "-a", new.params["anchor"]]
    refused(folder, Status.USAGE, Code.NO_DEVICE, *words, raw, under=private)

    done = run(*new.words("import", "--create", "--size-mib=5", "--json", "-"), input=DISK)
    assert json.loads(done.stdout)["size_mib"] == 5
    assert new.contents() == DISK.ljust(5 * MIB, b"\0")
