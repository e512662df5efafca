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
from stage import DOC, LIB, PACKAGING, SHARE, copy, output, stage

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


def write_compressed(target: Path, content: bytes) -> None:
    target.write_bytes(gzip.compress(content, mtime=0))


def add_debian_files(root: Path, version: str) -> None:
    usr = root / "usr"
    copy(usr / SHARE / "pac_tgt.default", root / CONFFILE)
    # dpkg removes no folder that holds something, so keys and the config outlast a purge.
    (root / "etc/pac").mkdir(mode=0o700)
    for page in list(usr.glob("share/man/*/*")):
        write_compressed(Path(f"{page}.gz"), page.read_bytes())
        page.unlink()
    changelog = DEBIAN / "changelog"
    if not changelog.read_text().startswith(f"bdev-pac ({version}) "):
        sys.exit(f"{changelog} must begin with an entry for version {version}.")
    write_compressed(usr / DOC / "changelog.gz", changelog.read_bytes())
    parts = ", ".join(sorted(path.name for path in (usr / DOC / "licenses").glob("*")))
    note = (
        f"\nThe package also holds code of: {parts}.\n"
        f"Their copyright notices and licences are in /usr/{DOC}/licenses.\n"
    )
    (usr / DOC / "copyright").write_text((usr / DOC / "LICENSE").read_text() + note)
    copy(DEBIAN / "lintian-overrides", usr / "share/lintian/overrides/bdev-pac")


def link_to_libc(folder: Path) -> None:
    """Debian wants every library linked to libc. SPDK's linker drops it from those with no call."""
    for library in folder.glob("*.so*"):
        if not library.is_symlink() and b"libc.so.6\0" not in library.read_bytes():
            output("patchelf", "--add-needed", "libc.so.6", library)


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
    (control / "triggers").write_text("activate-noawait ldconfig\n")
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
        link_to_libc(root / "usr" / LIB)
        add_debian_files(root, version)
        add_control(root, version)
        output("dpkg-deb", "--root-owner-group", "-Zxz", "-z1", "--build", root, package)


if __name__ == "__main__":
    main()
