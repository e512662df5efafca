# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""make install, make deb and the service. All that is installed runs with its sources hidden."""

import gzip
import random
import re
import shutil
import syslog
import tempfile
from pathlib import Path

import pytest

import image
from harness import config
from harness.config import BLOCK, MIB
from harness.jsonrpc import RpcError
from harness.nvme import LOOPBACK, Disk
from harness.process import TIMEOUT
from harness.target import unused_port
from harness.volume import Code, Volume
from installation import TOP, Clone, Installation, files_under, run
from minimal import MinimalRoot, MinimalService
from service import UNIT, Service
from test_key_memory import needs_root

OLD, NEW = (random.Random(seed).randbytes(64 * BLOCK) for seed in (1, 2))
ODD_NAME = """my "pac" 100% $HOME's \\ é"""
# It notes each request, and answers as systemd does for a unit that is enabled.
SYSTEMCTL = 'echo "$*" >> /requests; case "$*" in *is-enabled*) echo enabled ;; esac'


def documented_step(name):
    page = (TOP / "docs/install.md").read_text()
    return re.search(rf"<!-- step: {name} -->\n```sh\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture(scope="module")
def clone():
    with tempfile.TemporaryDirectory(prefix="pac_install.") as folder:
        yield Clone(Path(folder))


@pytest.fixture(scope="module")
def prefix(clone):
    """Installed by way of DESTDIR, and then moved to where it belongs."""
    prefix, staging = clone.path.parent / ODD_NAME, clone.path.parent / "staging"
    clone.make("install", PREFIX=prefix, DESTDIR=staging)
    assert not prefix.exists()
    Path(f"{staging}{prefix}").rename(prefix)
    assert files_under(staging) == set()
    return prefix


@pytest.fixture(scope="module")
def deb(clone):
    clone.make("deb")
    (package,) = clone.path.glob("build/bdev-pac_*_amd64.deb")
    return package


@pytest.fixture(scope="module")
def unpacked(clone, deb):
    root = clone.path.parent / "root"
    run("dpkg-deb", "--extract", deb, root)
    return root


@pytest.fixture
def usr(unpacked):
    return unpacked / "usr"


@pytest.mark.parametrize(("where", "cpu"), [("prefix", None), ("usr", None), ("usr", "Westmere")])
def test_main_job(request, clone, folder, start, where, cpu):
    installed = Installation(clone, request.getfixturevalue(where), cpu)
    key, anchor, medium = folder / "key", f"file:{folder}/anchor", folder / "disk"
    installed.run("pacctl", "keygen", key)
    # QEMU does not emulate Linux's AIO, so the disk is in another process.
    remote = start(calls=[config.aio_bdev("disk", config.sparse_file(medium, 64 * MIB))])
    port, nqn = remote.export("disk")

    def open_volume(target, *flags, ok=True):
        attach = {"trtype": "tcp", "adrfam": "ipv4", "traddr": LOOPBACK, "trsvcid": str(port)}
        target.call("bdev_nvme_attach_controller", name="Nvme0", subnqn=nqn, **attach)
        target.apply(config.file_key("k0", key))
        create = ["-b", "Nvme0n1", "-p", "Pac0", "--key-name", "k0", "--anchor", anchor, *flags]
        return installed.run("pac_rpc", "-s", target.socket, "bdev_pac_create", *create, ok=ok)

    with installed.target(folder) as target:
        open_volume(target, "--format")
        with target.connect("Pac0") as disk:
            disk.write(0, OLD)
            disk.flush()
            backup = image.snapshot(medium)
            disk.write(0, NEW)
            disk.flush()
        if cpu:
            assert "sse" in target.call("bdev_pac_get_stats", name="Pac0")["crypto_kernel"]
        target.kill()

    with installed.target(folder) as target:
        open_volume(target)
        with target.connect("Pac0") as disk:
            assert disk.read(0, len(NEW) // BLOCK) == NEW
        assert 'volume="Pac0"' in installed.run("pac_exporter", "-s", target.socket, "--once")
        target.terminate()

    latest = image.snapshot(medium)
    image.restore(medium, backup)
    with installed.target(folder) as target:
        assert f'"code": {Code.ROLLBACK.value}' in open_volume(target, ok=False)
        target.terminate()

    remote.terminate()
    image.restore(medium, latest)
    installed.run("pacctl", "export", "-b", medium, "-k", key, "-a", anchor, folder / "exported")
    assert (folder / "exported").read_bytes().startswith(NEW)


@pytest.mark.parametrize("where", ["prefix", "usr"])
def test_pacfs_is_shipped(request, clone, folder, where):
    installed = Installation(clone, request.getfixturevalue(where), None)
    words = ["-k", folder / "key", "-a", f"file:{folder}/anchor", folder / "store"]
    installed.run("pacctl", "keygen", folder / "key")
    installed.run("pacfs", "init", *words)
    installed.run("pacfs", "verify", *words)


def test_the_sources_are_hidden(clone, deb, folder):
    """A program that was only copied needs them, so the tests above would notice."""
    for part in ("bin", "lib"):
        shutil.copytree(clone.path / "build" / part, folder / part)
    assert "pac_tgt" in run(folder / "bin/pac_tgt", "--version")
    refusal = Installation(clone, folder).run("pac_tgt", "--version", ok=False)
    assert "error while loading shared libraries" in refusal
    assert run(*clone.without_sources(), "find", TOP, clone.path, "-mindepth", "1") == ""


def test_no_library_is_sought_where_it_was_built(usr):
    """On another machine, anyone might own that folder."""
    files = [usr / name for name in files_under(usr)]
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    search_paths = re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run("readelf", "--dynamic", *binaries))
    assert len(search_paths) == len(binaries) > 3
    assert {part.split("/")[0] for path in search_paths for part in path.split(":")} == {"$ORIGIN"}


def test_fio(clone, prefix, folder):
    volume = Volume(folder, 64 * MIB)
    config.write_config(
        folder / "fio.json", [*volume.prerequisites(), volume.create_call(format=True)]
    )
    job = ["--name=job", "--filename=pac", "--rw=randwrite", "--size=1m", "--verify=crc32c"]
    options = ["--spdk_json_conf=fio.json", "--spdk_mem=1024"]
    installed = Installation(clone, prefix)
    report = installed.run("pac_fio", *options, *job, cwd=folder, env={"PAC_NO_HUGE": "1"})
    assert "issued rwts: total=256,256," in report


def test_a_cpu_without_aes_is_refused(clone, usr, folder):
    with Installation(clone, usr, "Nehalem").target(folder) as target:
        volume = Volume(folder, 0)
        target.apply(config.file_key(volume.key_name, volume.key))
        target.apply(config.malloc_bdev(volume.base, 64 * MIB))
        with pytest.raises(RpcError, match="lacks AES-NI"):
            target.apply(volume.create_call(format=True))
        target.terminate()


def test_a_cpu_without_sse42_is_refused(clone, usr):
    refusal = Installation(clone, usr, "qemu64").run("pac_tgt", "--version", ok=False)
    assert "lacks SSE 4.2" in refusal


def test_docs_and_licences(usr):
    doc = usr / "share/doc/bdev-pac"
    assert files_under(doc / "docs") == files_under(TOP / "docs")
    for program in (usr / "bin").iterdir():
        assert b".TH" in gzip.decompress((usr / f"share/man/man1/{program.name}.1.gz").read_bytes())
    for part in ("spdk", "dpdk", "intel-ipsec-mb", "isa-l", "isa-l_crypto"):
        texts = "".join(path.read_text() for path in (doc / "licenses" / part).iterdir())
        assert "Redistribution and use in source and binary forms" in texts


@pytest.mark.parametrize("where", ["prefix", "usr"])
def test_the_unit_is_valid(request, where):
    top = request.getfixturevalue(where)
    assert run("systemd-analyze", "verify", top / UNIT) == ""
    # It prints the command as a shell would read it, before it turns $$ into $.
    dump = run("systemd-analyze", "verify", top / UNIT, env={"SYSTEMD_LOG_LEVEL": "debug"})
    script = run("sh", "-c", "printf %s " + re.search(r"Command Line: \S+ (.*) /etc", dump)[1])
    named = top if where == "prefix" else "/usr"
    assert script == f"{named}/lib/bdev_pac/start".replace("$", "$$")


def test_the_service_restores_and_seals_a_volume(clone, unpacked, folder):
    service = Service(clone.without_sources(), unpacked, folder)
    commands = documented_step("volume")
    medium = config.sparse_file(folder / "disk", 64 * MIB)
    port, nqn = unused_port(), "nqn.2026-01.io.spdk:service"

    def connect():
        address = {"trtype": "TCP", "traddr": LOOPBACK, "trsvcid": str(port)}
        service.call("nvmf_create_transport", trtype="TCP")
        service.call("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        service.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "Pac0"})
        service.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address)
        return Disk(port, nqn)

    with service.started() as main:
        run(*service.shell(commands), env={"DISK": str(medium)})
        backup = image.snapshot(medium)
        service.call("bdev_pac_set_options", name="Pac0", seal_interval_ms=0)
        with connect() as disk:
            disk.write(0, NEW)
        assert service.call("bdev_pac_get_stats", name="Pac0")["unsealed_blocks"] > 0
        main.terminate()

    saved = (folder / "etc/pac/config.json").read_text()
    assert '"bdev_auto_examine": false' in saved
    assert '"enable_flush": true' in saved
    with service.started() as main:
        stats = service.call("bdev_pac_get_stats", name="Pac0")
        assert (stats["state"], stats["recovered_records"]) == ("online", 0)
        with Disk(port, nqn) as disk:
            assert disk.read(0, len(NEW) // BLOCK) == NEW
        main.terminate()

    image.restore(medium, backup)
    with service.started() as main:
        stats = service.call("bdev_pac_get_stats", name="Pac0")
        assert (stats["state"], stats["last_error_code"]) == ("refused", Code.ROLLBACK)
        main.terminate()


def test_the_unit_keeps_witnesses_and_shows_a_failed_seal(clone, unpacked, folder):
    settings = Service(clone.without_sources(), unpacked, folder).settings
    assert "bdev_pac" not in settings["RuntimeDirectory"].split()
    # These would give the service a /run of its own, or make status 2 a success.
    hiding = ("DynamicUser", "RootDirectory", "TemporaryFileSystem", "SuccessExitStatus")
    assert not [name for name in hiding if name in settings]
    assert not settings["ExecStart"].startswith("-")
    assert (settings["LimitMEMLOCK"], settings["LimitCORE"]) == ("infinity", "1")


def test_dpkg_installs_it_and_a_purge_keeps_the_keys(deb, folder):
    assert "Inst bdev-pac" in run("apt-get", "--simulate", "--reinstall", "install", deb)
    depends = run("dpkg-deb", "--field", deb, "Depends")
    for library in (
        "libssl",
        "libcurl",
        "libjson-c",
        "libtss2-esys",
        "libtss2-tcti-device",
        "fuse3",
    ):
        assert library in depends

    dpkg = ["unshare", "--map-root-user", "dpkg", f"--root={folder}", f"--log={folder}/var/log"]
    dpkg += ["--force-depends", "--force-script-chrootless"]
    (folder / "var/lib/dpkg").mkdir(parents=True)
    run(*dpkg, "--install", deb)
    assert run(*dpkg, "--verify") == ""
    run(folder / "usr/bin/pac_rpc", "bdev_pac_create", "--help")
    run(folder / "usr/bin/pacctl", "keygen", folder / "etc/pac/k0.key")
    run(*dpkg, "--purge", "bdev-pac")
    assert {name for name in files_under(folder) if name[:4] != "var/"} == {"etc/pac/k0.key"}


def test_lintian_finds_no_error(deb):
    """The package's own overrides count for nothing here."""
    report = run("lintian", "--allow-root", "--no-override", deb, timeout=10 * TIMEOUT)
    assert "non-standard-dir-perm" in report
    assert not re.findall(r"^E: .*", report, re.M)


@needs_root
def test_the_service_runs_quietly_on_a_minimal_image(deb, folder):
    root = MinimalRoot(deb, folder / "root")
    root.run("dpkg --install /package.deb; truncate -s 64M /disk")
    service, first, second = MinimalService(root), [], []
    with service.journaled(first):
        root.run(f"DISK=/disk; {documented_step('volume')}")
    with service.journaled(second):
        metrics = root.run("pac_exporter -s /run/pac/rpc.sock --once")
        assert 'pac_state{state="online",volume="Pac0"} 1' in metrics
    root.run("pacctl verify -b /disk -k /etc/pac/k0.key -a file:/var/lib/pac/pac0")

    for entries in (first, second):
        assert [text for priority, text in entries if priority < syslog.LOG_NOTICE] == []
        assert [text for _, text in entries if re.search("(?i)error|fail|deprecat", text)] == []
        # SPDK's copies of a line differ in a time that comes first.
        texts = [re.sub(r"^\[[\d :.-]+\] ", "", text) for _, text in entries]
        assert sorted(texts) == sorted(set(texts))
        assert any("Reactor started" in text for text in texts)

    refusal = []
    with service.journaled(refusal), pytest.raises(RpcError):
        service.call("bdev_aio_create", name="absent", filename="/absent")
    assert any(priority == syslog.LOG_ERR and "/absent" in text for priority, text in refusal)


@needs_root
def test_the_package_treats_its_service_as_debian_does(deb, folder):
    root = MinimalRoot(deb, folder / "root")
    link = root.path / "etc/systemd/system/multi-user.target.wants/pac_tgt.service"
    (root.path / "run/systemd/system").mkdir(parents=True)
    root.add_program("usr/local/bin/systemctl", SYSTEMCTL)

    def requests(commands):
        root.run(f": > /requests; {commands}")
        return re.findall(r"\b(start|stop|restart)\b", (root.path / "requests").read_text())

    install = "dpkg --force-unsafe-io --install /package.deb"
    assert requests(install) == ["start"]
    assert link.is_symlink()
    assert requests(install) == ["start"], "a start does nothing to a service that runs"

    precious = ["etc/pac/k0.key", "etc/pac/config.json", "var/lib/pac/pac0"]
    root.run(f"mkdir /var/lib/pac; cd /; touch {' '.join(precious)}")
    assert requests("dpkg --remove bdev-pac") == ["stop"]
    root.run("dpkg --purge bdev-pac")
    assert not link.is_symlink()
    assert all((root.path / name).exists() for name in precious)

    root.add_program("usr/sbin/policy-rc.d", "exit 101")
    assert requests(install) == []
    link.unlink()
    root.run(install)
    assert not link.is_symlink(), "an upgrade has enabled what the operator disabled"


def test_an_upgrade_and_uninstall_remove_only_what_was_installed(clone, prefix, folder):
    shutil.copytree(prefix, folder, symlinks=True, dirs_exist_ok=True)
    theirs = {"bin/other", "lib/bdev_pac/notes"}
    for name in (*theirs, "lib/bdev_pac/libold.so"):
        (folder / name).touch()
    with (folder / "share/bdev_pac/manifest").open("a") as manifest:
        manifest.write("lib/bdev_pac/libold.so\n")

    clone.make("install", PREFIX=folder)
    assert files_under(folder) == files_under(prefix) | theirs
    run(folder / "bin/pac_rpc", "bdev_pac_create", "--help")
    clone.make("uninstall", PREFIX=folder)
    assert files_under(folder) == theirs
    assert not (folder / "share/bdev_pac").exists()
    assert "Nothing is installed" in clone.make("uninstall", PREFIX=folder, ok=False)


def test_a_bad_prefix_is_refused(clone, deb, folder):
    (folder / "file").write_text("mine")
    assert "Choose another PREFIX" in clone.make("install", PREFIX=folder / "file", ok=False)
    assert "PREFIX is empty" in clone.make("install", PREFIX="", DESTDIR=folder, ok=False)
    assert files_under(folder) == {"file"}
