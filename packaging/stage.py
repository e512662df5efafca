# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Lay out everything that is shipped, as a tree that works under any prefix."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness.paths import BUILD, SCRIPTS, spdk_dir, stock_rpc

TOP = SCRIPTS.parent
PACKAGING = TOP / "packaging"

# Folders that hold nothing but ours.
LIB = Path("lib/bdev_pac")
SHARE = Path("share/bdev_pac")
DOC = Path("share/doc/bdev-pac")

# A built file has the same path under the prefix. This is the way from it to its libraries.
BINARIES = {
    "bin/pac_tgt": "$ORIGIN/../lib/bdev_pac:$ORIGIN/../lib",
    "bin/pac_disk": "$ORIGIN/../lib/bdev_pac:$ORIGIN/../lib",
    "bin/pacctl": "$ORIGIN/../lib/bdev_pac",
    "bin/pacfs": "$ORIGIN/../lib/bdev_pac",
    "lib/libspdk_bdev_pac.so": "$ORIGIN/bdev_pac",
}
FILES = {
    SHARE / "pac_rpc.py": PACKAGING / "pac_rpc.py",
    SHARE / "bdev_pac_rpc.py": SCRIPTS / "bdev_pac_rpc.py",
    SHARE / "pac_exporter.py": SCRIPTS / "pac_exporter.py",
    SHARE / "pac_tgt.default": PACKAGING / "pac_tgt.default",
    LIB / "start": PACKAGING / "start.sh",
    Path("lib/systemd/system-generators/pactab-generator"): PACKAGING / "pactab-generator.sh",
    Path("lib/udev/rules.d/60-pac_disk.rules"): PACKAGING / "pac_disk.rules",
    Path("bin/pac_fio"): SCRIPTS / "fio.sh",
    Path("share/man/man1/pacctl.1"): TOP / "app/pacctl/pacctl.1",
    **{Path(f"share/man/man{page.name[-1]}", page.name): page for page in PACKAGING.glob("man/*")},
    DOC / "README.md": TOP / "README.md",
    DOC / "CHANGELOG.md": TOP / "CHANGELOG.md",
    DOC / "LICENSE": TOP / "LICENSE",
    **{DOC / page.relative_to(TOP): page for page in TOP.glob("docs/**/*") if page.is_file()},
}
# Python finds a command's modules beside the file that its link names.
PYTHON_COMMANDS = ("pac_rpc", "pac_exporter")

# Patterns in SPDK's tree. IPsec-MB is inside the module, pacctl and pacfs.
LICENCES = {
    "spdk": ("LICENSE", "licenses/*"),
    "dpdk": ("dpdk/license/*",),
    "intel-ipsec-mb": ("intel-ipsec-mb/LICENSE",),
    "isa-l": ("isa-l/LICENSE",),
    "isa-l_crypto": ("isa-l-crypto/LICENSE",),
    "libvfio-user": ("libvfio-user/LICENSE",),
    "ocf": ("ocf/LICENSE",),
}
SYSTEM_LIBRARIES = re.compile(r"(/usr)?/lib(64)?/")
# What systemd would interpret inside a quoted argument.
UNIT_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "$": "$$", "\n": r"\n"})


def output(*argv: str | Path, cwd: Path | None = None, **env: str) -> str:
    """Run a tool. What it says on stderr is shown only if it fails."""
    environment = {**os.environ, "LC_ALL": "C", **env}
    done = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{os.fsdecode(done.stderr)}{argv[0]} failed with status {done.returncode}")
    return os.fsdecode(done.stdout).strip()


def is_bundled(path: Path) -> bool:
    """A built tree of SPDK may go away, so its parts are copied. An installed one is linked to."""
    return (spdk_dir() / "build/lib").is_dir() and path.is_relative_to(spdk_dir())


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    content = source.read_bytes()
    # The system's modules are for the system's Python, whatever comes first on a user's PATH.
    target.write_bytes(re.sub(rb"\A#!/usr/bin/env python3", b"#!/usr/bin/python3", content))
    target.chmod(0o755 if content.startswith(b"#!") else 0o644)


def copy_binary(source: Path, target: Path, search_path: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    output("strip", "--strip-unneeded", "-R", ".comment", "-o", target, source)
    # Only the older kind of search path is inherited, and not overridden by LD_LIBRARY_PATH.
    output("patchelf", "--force-rpath", "--set-rpath", search_path, target)
    target.chmod(0o755 if target.parent.name == "bin" else 0o644)


def needed_libraries(binary: Path, folders: list[Path]) -> Iterator[Path]:
    """What the loader brings in with it, but for the system's own."""
    listing = output("ldd", binary, LD_LIBRARY_PATH=":".join(map(str, folders)))
    if missing := re.search(r"(\S+) => not found", listing):
        sys.exit(f"{binary} needs {missing[1]}, which is gone: build SPDK again, then run make")
    for found in re.findall(r" => (.+) \(0x", listing):
        path = Path(found).parent.resolve() / Path(found).name
        if is_bundled(path) or not (SYSTEM_LIBRARIES.match(found) or path.parent == folders[0]):
            yield path


def stage_libraries(folder: Path) -> None:
    """DPDK's drivers are among them: SPDK links them, and gives DPDK no path to load more from."""
    built = (BUILD / "lib").resolve()
    search_path = output("patchelf", "--print-rpath", BUILD / "bin/pac_tgt").split(":")
    folders = [built, *(Path(each) for each in search_path if each.startswith("/"))]
    # What is loaded by name: iSCSI by pac_tgt, and the engine by fio. An SPDK may lack either.
    plugins = [path for each in folders for path in each.glob("libspdk_*iscsi.so")]
    plugins += [*spdk_dir().glob("build/fio/spdk_bdev"), *spdk_dir().glob("lib/fio/spdk_bdev")]
    roots = [*(BUILD / name for name in BINARIES), *plugins]
    needed = {path.name: path for root in roots for path in needed_libraries(root, folders)}

    folder.mkdir(parents=True)
    names: dict[Path, str] = {}
    for path in [*needed.values(), *plugins]:
        # A library is copied once, however many names it has.
        first_name = names.setdefault(path.resolve(), path.name)
        if not is_bundled(path):
            (folder / path.name).symlink_to(path)
        elif first_name != path.name:
            (folder / path.name).symlink_to(first_name)
        else:
            copy_binary(path, folder / path.name, "$ORIGIN")


def stage_spdk_python(package: Path) -> None:
    """As SPDK installs it, with rpc.py inside, but without the tools that need more modules."""
    script, packages = stock_rpc()
    if not is_bundled(script):
        package.symlink_to(packages / "spdk")
        return
    copy(script, package / "spdk_rpc.py")
    for pattern in ("*.py", "cli/*.py", "rpc/*.py"):
        for source in (packages / "spdk").glob(pattern):
            copy(source, package / source.relative_to(packages / "spdk"))


def stage_unit(target: Path, prefix: Path) -> None:
    unit = (PACKAGING / "pac_tgt.service").read_text()
    quoted = str(prefix).translate(UNIT_ESCAPES)
    for name, value in ("@PREFIX_URI@", prefix.as_uri()), ("@PREFIX@", quoted):
        unit = unit.replace(name, value.removesuffix("/").replace("%", "%%"))
    target.parent.mkdir(parents=True)
    target.write_bytes(os.fsencode(unit))


def stage(tree: Path, prefix: Path) -> None:
    """Fill a new folder with what belongs under the prefix. Only the systemd unit names that."""
    os.umask(0o022)
    stage_libraries(tree / LIB)
    for name, search_path in BINARIES.items():
        copy_binary(BUILD / name, tree / name, search_path)
    for target, source in FILES.items():
        copy(source, tree / target)
    for name in PYTHON_COMMANDS:
        (tree / "bin" / name).symlink_to(".." / SHARE / f"{name}.py")
    stage_spdk_python(tree / SHARE / "spdk")
    for name, patterns in LICENCES.items():
        for source in (path for pattern in patterns for path in spdk_dir().glob(pattern)):
            copy(source, tree / DOC / "licenses" / name / source.name)
    stage_unit(tree / "lib/systemd/system/pac_tgt.service", prefix)
