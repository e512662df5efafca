# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Fixtures. Every target is stopped when its test ends, because an SPDK process spins."""

import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from harness.config import MIB
from harness.target import Target
from harness.volume import Volume

pytest.register_assert_rewrite("bases", "damage", "model", "refusal")

FIGURES = pytest.StashKey[list]()


@contextmanager
def checked_target(**options):
    """Unless the test has ended it, the target must exit cleanly on SIGTERM."""
    with Target(**options) as target:
        try:
            yield target
            if not target.stopped:
                target.terminate()
        finally:
            print(target.log())


@pytest.fixture
def folder():
    """Unlike tmp_path, it is short enough to hold a socket, and its large files do not stay."""
    path = Path(tempfile.mkdtemp(prefix="pac_e2e."))
    yield path
    shutil.rmtree(path)


@pytest.fixture
def start(folder):
    """start(**options) gives a new Target."""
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
def report(request):
    """report(text) adds a line to the summary: for times, which no test asserts."""
    return request.config.stash.setdefault(FIGURES, []).append


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash.get(FIGURES, []):
        terminalreporter.write_line(line)
