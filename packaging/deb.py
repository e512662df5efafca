# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""make deb. Usage: deb.py VERSION FILE"""

import gzip
import hashlib
import sys
import tempfile
from pathlib import Path
from string import Template

from harness.paths import spdk_dir
from stage import DOC, PACKAGING, SHARE, copy, output, stage

DEBIAN = PACKAGING / "debian"
CONFFILE = "etc/default/pac_tgt"


def check_portable(usr: Path) -> None:
    for path in usr.rglob("*"):
        if path.is_symlink() and path.readlink().is_absolute():
            sys.exit(
                f"A package would need {path.readlink()}, which other machines lack. Set SPDK_DIR"
                " to a built SPDK tree with its own DPDK, or use make install."
            )
    if "SPDK_CONFIG_ARCH native" in (spdk_dir() / "include/spdk/config.h").read_text():
        print(
            "warning: this SPDK was built for this machine's CPU, and so is the package."
            " For older ones, configure it with --target-arch=nehalem.",
            file=sys.stderr,
        )


def add_debian_files(root: Path) -> None:
    usr = root / "usr"
    copy(usr / SHARE / "pac_tgt.default", root / CONFFILE)
    # dpkg removes no folder that holds something, so keys and the config outlast a purge.
    (root / "etc/pac").mkdir(mode=0o700)
    for page in list(usr.glob("share/man/*/*")):
        Path(f"{page}.gz").write_bytes(gzip.compress(page.read_bytes(), mtime=0))
        page.unlink()
    note = "\nThe licences of SPDK and the libraries that come with it are in licenses/.\n"
    (usr / DOC / "copyright").write_text((usr / DOC / "LICENSE").read_text() + note)


def library_packages(files: list[Path], scratch: Path) -> str:
    """dpkg-shlibdeps wants a source package around it, even an empty one."""
    (scratch / "debian").mkdir()
    (scratch / "debian/control").touch()
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    found = output("dpkg-shlibdeps", "-O", "--warnings=0", *binaries, cwd=scratch)
    return found.removeprefix("shlibs:Depends=")


def add_control(root: Path, version: str) -> None:
    files = sorted(path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    control = root / "DEBIAN"
    for script in ("postinst", "prerm", "postrm"):
        copy(DEBIAN / f"{script}.sh", control / script)
    (control / "conffiles").write_text(f"/{CONFFILE}\n")
    sums = (f"{hashlib.md5(p.read_bytes()).hexdigest()}  {p.relative_to(root)}\n" for p in files)
    (control / "md5sums").write_text("".join(sums))
    fields = Template((DEBIAN / "control").read_text().split("\n\n", 1)[1]).substitute(
        version=version,
        size=sum(path.stat().st_size // 1024 + 1 for path in files),
        libraries=library_packages(files, root.parent),
    )
    (control / "control").write_text(fields)


def main() -> None:
    version, package = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        stage(root / "usr", Path("/usr"))
        check_portable(root / "usr")
        add_debian_files(root)
        add_control(root, version)
        output("dpkg-deb", "--root-owner-group", "-Zzstd", "-z3", "--build", root, package)


if __name__ == "__main__":
    main()
