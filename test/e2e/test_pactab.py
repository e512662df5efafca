# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""/etc/pactab's syntax and units, and what pacctl open refuses before it touches anything."""

import hashlib
import re

import pytest

import pacctl
from installation import TOP, run
from pacctl import Status

GOOD = "data /dev/vdb /etc/pac/data.key"
ETCD = "etcd://127.0.0.1:1,127.0.0.1:2/pac/far?insecure=1"


def default_anchor(name):
    """A volume is found by this, so no release may change it."""
    index = 0x1800000 + int(hashlib.sha256(name.encode()).hexdigest()[:8], 16) % 0x400000
    return f"tpm2:{index:#x}?tcti=device:/dev/tpmrm0"


def check(folder, text, *more, **options):
    table = folder / "pactab"
    table.write_bytes(text if isinstance(text, bytes) else text.encode())
    return pacctl.run("pactab", table, *more, **options)


def listed(done):
    return dict(re.findall(r"^(\S+): +(.*)", done.stdout.decode(), re.M))


def generate(folder, text):
    units = folder / "units"
    units.mkdir()
    assert check(folder, text, "--generate", units).returncode == Status.OK
    return units


def settings(unit, name):
    return " ".join(re.findall(rf"^{name}=(.*)", unit.read_text(), re.M))


@pytest.mark.parametrize(
    "text",
    [
        GOOD,
        f"\ufeff{GOOD}\r\n\r\n",
        f"# name base key\n\n  {GOOD}  # the database\n",
        f"{GOOD}\r# old Mac\r",
        GOOD.replace(" ", "\t") + "\t-\t-\n",
        f"{GOOD} none nofail,noauto,_netdev,read-only,cache-mib=1,\n",
    ],
)
def test_ordinary_ways_to_write_a_line(folder, text):
    done = check(folder, text)
    assert (done.returncode, listed(done)) == (Status.OK, {"data": default_anchor("data")})


def test_the_pages_table_is_good(folder):
    table = re.search(r"```text\n(# NAME.*?)```", (TOP / "docs/guest.md").read_text(), re.DOTALL)[1]
    done = check(folder, table)
    assert (done.returncode, list(listed(done))) == (Status.OK, ["data", "logs", "layer"])
    assert b"line 2: warning: its --base does not exist" in done.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x /dev/vdc", "NAME BASE KEY"),
        ("x /dev/vdc /k - nofail, noauto", "commas between options"),
        ("x /dev/vdc /k luks,discard", "fourth column is the anchor"),
        ("x UUID=1234 /k", "/dev/disk/by-id"),
        ('x "/my base" /k', "fourth column"),
        ("x /dev/vdc none", "--key-file FILE is missing"),
        ("x /dev/vdc k", "key must be an absolute path"),
        ("x /dev/vdc /k file:/a", "--trust-anchor-file"),
        ("x /dev/vdc /k FILE:/a", "--trust-anchor-file"),
        ("x /dev/vdc /k memory:", "would end with this command"),
        ("x /dev/vdc /k tpm2:5", "NV index"),
        ("x /dev/vdc /k - scratch", "does not go with a scratch volume"),
        ("x /dev/vdc /k - format", "'format' is not an option"),
        ("x /dev/vdc - - scratch,force", "'force' is not an option"),
        ("x /dev/vdc /k - base-fenced", "'base-fenced' is not an option"),
        ("x /dev/vdc /k file:/a trust-anchor-file=no", "takes no value"),
        ("x /dev/vdc /k - cache-mib", "needs a value"),
        ("x /dev/vdc /k - cache-mib=1G", "whole number"),
        ("x /dev/vdc /k - cache-mib=9999999", "cache_mib"),
        (r"x /a\012[Service] /k", "line break"),
        (r"x /a\377 /k", "not UTF-8"),
        ("x /dev/./vdc /k", "no path with '.'"),
        ("data-part1 /dev/vdc /k", "partitions have such names"),
        ("../x /dev/vdc /k", "cannot name a volume"),
        ("\x1b[2J /dev/vdc /k", "'?[2J' cannot name a volume"),
        (f"{'x' * 64} /dev/vdc /k", "cannot name a volume"),
        ("data /dev/vdc /k", "line 1 has this name already"),
    ],
)
def test_a_faulty_line_is_named_and_the_others_get_units(folder, line, cause):
    text = f"{GOOD}\n# comment\n{line}\nlast /dev/vdd - - scratch\n"
    done = check(folder, text)
    assert (done.returncode, list(listed(done))) == (Status.USAGE, ["data", "last"])
    assert re.search(rf"pactab, line 3: .*{re.escape(cause)}", done.stderr.decode())
    wanted = {path.name for path in (generate(folder, text) / "sysinit.target.wants").iterdir()}
    assert wanted == {"pactab.service", "pactab@data.service", "pactab@last.service"}


@pytest.mark.parametrize(
    ("text", "cause"), [(GOOD.encode("utf-16"), "UTF-8"), (b"#" * 65537, "larger than 64 KiB")]
)
def test_a_faulty_file(folder, text, cause):
    done = check(folder, text)
    assert done.returncode == Status.USAGE
    assert cause in done.stderr.decode()
    assert (generate(folder, text) / "sysinit.target.wants/pactab.service").exists()


def test_the_units_are_valid_and_ordered(folder):
    lines = [
        "my-db.1 /dev/disk/by-id/virtio-a+b /k",
        r'odd /srv/50%\040"a"\134 /keys/k file:/var/a trust-anchor-file,nofail',
        f"far /dev/vdd /k {ETCD}",
        "late /dev/shm/base - - scratch,noauto",
        "broken /dev/vdf",
    ]
    units = generate(folder, "\n".join(lines))
    verify = ["systemd-analyze", "verify", "--man=no", *units.glob("*.service")]
    assert run(*verify) == ""

    def device(path):
        return run("systemd-escape", "--path", "--suffix=device", path).strip()

    database, odd, far = (units / f"pactab@{name}.service" for name in ("my-db.1", "odd", "far"))
    assert settings(database, "Requires") == device("/dev/disk/by-id/virtio-a+b")
    assert device("/dev/tpmrm0") in settings(database, "After").split()
    link = device("/dev/pac/my-db.1")
    assert f"blockdev@{link.removesuffix('.device')}.target" in settings(database, "Before")
    assert (units / f"{link}.requires" / database.name).samefile(database)
    assert "sysinit.target" in settings(database, "Before")
    assert "sysinit.target" not in settings(odd, "Before") + settings(far, "Before")
    assert "network-online.target" in settings(far, "After")
    dump = run(*verify, env={"SYSTEMD_LOG_LEVEL": "debug"})
    for path in ('/srv/50% "a"\\', "/keys/k", "/var/a", "/dev/shm/base"):
        assert f"RequiresMountsFor: {path} (" in dump

    wants = {f"{path.parent.stem} {path.stem}" for path in units.glob("*.target.wants/*")}
    early = {f"sysinit.target {name}" for name in ("pactab", "pactab@my-db.1", "pactab@odd")}
    assert wants == {*early, "remote-fs.target pactab@far"}
    assert (units / "dev-pac-broken.device.requires/pactab@broken.service").exists()


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("-b b -k k -a file:/a data", Status.REFUSED, "--trust-anchor-file"),
        ("-b b -k k -a memory: data", Status.USAGE, "would end with this command"),
        ("-b b data", Status.USAGE, "--key-file"),
        ("-b b -k k --force data", Status.USAGE, "needs --format"),
        ("-b b -k k --size-mib 8 data", Status.USAGE, "needs --format"),
        ("-b b -k k --format --read-only data", Status.USAGE, "read"),
        ("-b b -k k --scratch data", Status.USAGE, "scratch volume"),
        ("-b b -k k a@b", Status.USAGE, "cannot name a volume"),
        ("-b b -k k", Status.USAGE, "NAME is missing"),
        ("-k k not-listed-anywhere", Status.USAGE, "has no line"),
    ],
)
def test_open_refuses(folder, words, status, cause):
    error = pacctl.result("open", *words.split(), status=status, cwd=folder)["error"]
    assert cause in error["message"]
