# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""scripts/add_to_spdk.sh, on copies of the SPDK tree that the build uses."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import stock
from bases import Stack, exercise
from harness.paths import SCRIPTS, spdk_dir
from harness.target import SMALL_POOLS

MODULE = "module/bdev/pac"
# The files of SPDK's that the script changes, and those that it only reads.
EDITED = [
    "Makefile",
    "mk/spdk.lib_deps.mk",
    "mk/spdk.modules.mk",
    "module/bdev/Makefile",
    "scripts/rpc.py",
]
READ = ["VERSION", "mk/spdk.common.mk", "intel-ipsec-mb/lib/intel-ipsec-mb.h"]
# As a plain ./configure sets them.
DEFAULTS = {"SHARED": "n", "CRYPTO": "n", "IPSEC_MB": "n", "IPSEC_MB_DIR": ""}


def run(*argv, check=True):
    # The make that runs the tests must not steer SPDK's.
    env = {"PATH": os.environ["PATH"]}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False, timeout=1200)
    assert done.returncode == 0 or not check, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def add(tree, check=True):
    return run(SCRIPTS / "add_to_spdk.sh", tree, check=check)


def snapshot(tree):
    files = (path for path in tree.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def copy_as_static(tree):
    """A shared build has made the static libraries too. DPDK is used where it is."""

    def unneeded(folder, names):
        if Path(folder) == spdk_dir():
            return ["dpdk", "test", "doc", "ocf", "xnvme"]
        if Path(folder) == spdk_dir() / "build":
            return ["bin", "examples", "fio"]
        return [name for name in names if re.search(r"\.so(\.|$)", name) or name == "obj"]

    shutil.copytree(spdk_dir(), tree, symlinks=True, ignore=unneeded)
    (tree / "build/bin").mkdir()
    (tree / "build/examples").mkdir()
    settings = {**DEFAULTS, "ENV": tree / "lib/env_dpdk"}
    with (tree / "mk/config.mk").open("a") as file:
        file.writelines(f"CONFIG_{name}={value}\n" for name, value in settings.items())


@pytest.fixture(scope="module")
def built():
    """A static tree with the module, in which only the module and two programs are built."""
    with tempfile.TemporaryDirectory(prefix="pac_spdk.") as name:
        tree = Path(name) / "spdk"
        copy_as_static(tree)
        add(tree)
        # SPDK compiles every object again that is older than a make file.
        for path in [*EDITED, "mk/config.mk"]:
            shutil.copystat(spdk_dir() / path, tree / path)
        for part in "module/bdev", "app/spdk_tgt", "examples/bdev/bdevperf":
            run("make", "-j2", "-C", tree / part)
        yield tree


@pytest.fixture
def sketch(folder):
    """As much of a tree as the script looks at."""
    tree = folder / "a tree"
    for path in [*EDITED, *READ]:
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(spdk_dir() / path, tree / path)
    return tree


def test_spdk_tgt_and_rpc_py_make_a_volume_that_pac_tgt_opens(built, folder, start):
    program = built / "build/bin/spdk_tgt"
    assert "libspdk" not in run("ldd", program).stdout
    volume = Stack(folder)
    volume.attach(start(program=program, spin=True))
    rpc = [built / "scripts/rpc.py", "-s", volume.target.socket]
    create = ["bdev_pac_create", "-b", volume.base, "-p", volume.name, "--format"]
    run(*rpc, *create, "--key-name", volume.key_name, "--anchor", volume.params["anchor"])
    model = exercise(volume)
    # Scripts that name the plugin work too.
    in_tree = json.loads(run(*rpc, "--plugin", "bdev_pac_rpc", "bdev_pac_get_stats").stdout)[0]
    volume.target.terminate()

    volume.attach(start())
    volume.open()
    model.verify(volume.connect())
    for kernel in "crypto_kernel", "hash_kernel":
        assert in_tree[kernel] == volume.stats()[kernel]


def test_bdevperf(built, folder, start):
    volume = Stack(folder)
    calls = [*SMALL_POOLS, *volume.prerequisites(), volume.create_call(format=True)]
    job = ["-T", volume.name, "-t", "1", "-w", "verify", "-q", "32", "-o", "16384"]
    stock.run_program(built / "build/examples/bdevperf", {}, folder, calls, *job)

    volume.attach(start())
    volume.open()
    assert any(volume.connect().read(0))


def test_it_is_one_library_that_shows_only_its_own_names(built):
    (library,) = built.glob("build/lib/*pac*")
    names = run("nm", "--defined-only", "--extern-only", "-j", library).stdout.split()
    assert "vbdev_pac_prepare_stop" in names
    assert [name for name in names if not name.startswith("vbdev_pac_")] == []


def test_a_tree_that_was_built_before_lists_it_for_other_programs(built):
    for name, word in ("bdev_modules", "spdk_bdev_pac"), ("syslibs", "-lcurl"):
        path = built / f"build/lib/pkgconfig/spdk_{name}.pc"
        run("make", "-C", built / "module", path)
        assert word in path.read_text().split()


@pytest.mark.parametrize("with_crypto", ["y", "n"])
def test_ipsec_mb_is_built_once_before_the_modules(built, with_crypto):
    make = ["make", "--dry-run", "MAKE=echo", f"CONFIG_IPSEC_MB={with_crypto}"]
    done = run(*make, "-C", built, "module")
    parts = re.findall(r"^-C (\S+)", done.stdout, re.M)
    assert [part for part in parts if part in ("ipsecbuild", "module")] == ["ipsecbuild", "module"]
    assert done.stderr == ""


def test_a_tree_that_was_configured_without_isal_says_so(built):
    done = run("make", "-C", built / MODULE, "CONFIG_ISAL_CRYPTO=n", check=False)
    assert done.returncode != 0
    assert "bdev_pac needs isa-l_crypto" in done.stderr


def test_a_second_run_changes_nothing(sketch):
    add(sketch)
    before = snapshot(sketch)
    add(sketch)
    assert snapshot(sketch) == before


def test_another_release_of_the_module_is_replaced(sketch):
    add(sketch)
    wanted = {path: content for path, (_, content) in snapshot(sketch).items()}
    (sketch / MODULE / "lib/dropped.c").write_text("int dropped;\n")
    (sketch / MODULE / "vbdev_pac.h").write_text("")
    modules = sketch / "mk/spdk.modules.mk"
    modules.write_text(modules.read_text().replace("-lcurl", "-lother"))
    add(sketch)
    assert {path: content for path, (_, content) in snapshot(sketch).items()} == wanted


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("mk/spdk.common.mk", None, "is not an SPDK source tree"),
        ("VERSION", "25.05.1\n", "holds SPDK 25.05.1, but 25.09 or later is needed"),
        ("VERSION", "unknown\n", "holds SPDK unknown, but"),
        ("VERSION", None, "too old"),
        ("intel-ipsec-mb/lib/intel-ipsec-mb.h", None, "git submodule update"),
        ("scripts/rpc.py", "pass\n", "scripts/rpc.py has no line"),
        ("scripts/rpc.py", None, "scripts/rpc.py is missing"),
        (f"{MODULE}/other.c", "int other;\n", "is not from this script"),
    ],
)
def test_a_wrong_tree_is_refused_unchanged(sketch, path, content, cause):
    if content is None:
        (sketch / path).unlink()
    else:
        (sketch / path).parent.mkdir(exist_ok=True)
        (sketch / path).write_text(content)
    before = snapshot(sketch)
    done = add(sketch, check=False)
    assert done.returncode == 1
    assert cause in done.stderr
    assert snapshot(sketch) == before
