# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Fixtures. Every target is stopped when its test ends, because an SPDK process spins."""

import shutil
import signal
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from ending import stop
from frugal import frugal
from harness.config import MIB
from harness.machine import own_runtime_dir
from harness.namespaces import hide_later_mounts
from harness.target import Target
from harness.volume import Volume
from tpm import Bus, Tpm

pytest.register_assert_rewrite("bases", "changes", "damage", "model", "pacctl", "refusal", "upkeep")
pytest.register_assert_rewrite("sectors", "specimens")
pytest_plugins = ["etcd", "stores"]

# A shell's background job ignores SIGINT, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Each module stays on one worker. Those named here go first, so that the workers end together.
LONGEST = [
    "guest_disk",
    "guest",
    "nfs",
    "pacctl_boot",
    "pacctl_packed",
    "node",
    "runbook",
    "backup",
    "restore",
    "view",
    "kept_config",
    "install",
    "pacfs_programs",
    "spdk_tree",
    "sectors",
    "impatience",
    "etcd",
    "tamper",
    "bench",
    "tpm",
    "deploy",
    "fio",
]


@contextmanager
def checked_target(**options):
    """Unless the test has ended it, the target must exit cleanly on SIGTERM."""
    with Target(**frugal(**options)) as target:
        try:
            yield target
            if not target.stopped:
                stop(target)
        finally:
            print(target.log())


@pytest.fixture(scope="session", autouse=True)
def own_mounts():
    """A mount that another worker's container had copied would outlive its unmount."""
    hide_later_mounts()


@pytest.fixture(scope="module", autouse=True)
def shared_runtime_dir():
    """The PAC_RUNTIME_DIR of what a module's tests share."""
    with own_runtime_dir() as path:
        yield path


@pytest.fixture(autouse=True)
def runtime_dir():
    """The PAC_RUNTIME_DIR of every program that the test starts."""
    with own_runtime_dir() as path:
        yield path


@pytest.fixture
def folder():
    """Unlike tmp_path, it is short enough to hold a socket, and its large files do not stay."""
    path = Path(tempfile.mkdtemp(prefix="pac_e2e."))
    yield path
    shutil.rmtree(path)


@pytest.fixture
def start(folder):
    """start(**options) gives a new Target, which naps when idle unless given spin=True."""
    with ExitStack() as targets:
        yield lambda **options: targets.enter_context(checked_target(**options))


@pytest.fixture
def target(start):
    return start()


@pytest.fixture(scope="module")
def shared_target(request):
    """For modules whose tests leave nothing behind in it. They may set TARGET_OPTIONS."""
    with checked_target(**getattr(request.module, "TARGET_OPTIONS", {})) as target:
        yield target


@pytest.fixture
def volume(folder, target):
    """Attached to a target, but not formatted. It seals only when asked to."""
    volume = Volume(folder, 64 * MIB, seal_interval_ms=0)
    volume.attach(target)
    yield volume
    volume.disconnect()


@pytest.fixture
def tpm(folder):
    with Tpm(folder) as tpm:
        yield tpm


@pytest.fixture
def bus(tpm):
    with Bus(tpm) as bus:
        yield bus


@pytest.fixture
def report(request):
    """report(text) adds a line to the summary: for times, which no test asserts."""
    return lambda text: request.node.user_properties.append(("report", text))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [word not in item.path.stem for word in LONGEST])


def pytest_terminal_summary(terminalreporter):
    """A result carries its test's properties, whichever worker it comes from."""
    for outcome in ("passed", "failed"):
        for result in terminalreporter.getreports(outcome):
            for name, text in result.user_properties:
                if name == "report":
                    terminalreporter.write_line(text)
