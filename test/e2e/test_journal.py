# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What a target logs when its stderr is systemd's journal. test_install.py runs the service."""

import re
import shlex
import syslog

import bases
from harness.paths import PAC_TGT
from service import MARK_JOURNAL


def priorities(target):
    return {int(found) for found in re.findall(r"^<(\d)>", target.log(), re.M)}


def test_a_remote_base_adds_no_error_to_a_start_or_a_stop(folder, start):
    launcher = folder / "pac_tgt"
    launcher.write_text(f'#!/bin/sh\n{MARK_JOURNAL}; exec {shlex.quote(str(PAC_TGT))} "$@"\n')
    launcher.chmod(0o755)
    volume = bases.Stack(folder)
    bases.nvme(volume, bases.start_remote(start, volume))
    volume.attach(target := start(program=launcher))
    volume.format()
    target.terminate()
    assert priorities(target) == {syslog.LOG_NOTICE}


def test_an_inherited_variable_changes_nothing(start):
    target = start(env={"JOURNAL_STREAM": "1:1"})
    assert "*NOTICE*" in target.log()
    assert priorities(target) == set()
