# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Calls that are repeated, overlapped or abandoned, and a target killed at each step of one."""

import itertools
import os
import random
import signal
import time

import pytest

from bases import assert_untroubled
from changes import CHANGES, Change, keep_loading
from harness.config import MIB
from harness.jsonrpc import Request, RpcError
from harness.process import TIMEOUT, ProcessError, wait_for
from harness.volume import Code, Volume
from model import content
from upkeep import TRIPWIRE, add_key, refused, resize_base, send, settings


def end_load(change):
    if change.load is not None:
        change.load.abandon()


@pytest.mark.parametrize("kind", CHANGES)
def test_overlapped_abandoned_and_repeated(folder, start, kind):
    target = start(reactors=2)
    for abandoned in (0, 3):
        change = kind(folder, target)
        for _ in range(abandoned):
            change.send().abandon()
        requests = [change.send() for _ in range(4)]
        keep_loading(change, 60)
        successes = sum(map(change.accept, requests))
        assert abandoned or successes >= 1
        assert change.verb != "create" or successes <= 1
        wait_for(lambda: all("uuid" in each for each in target.call("bdev_pac_get_stats")), "calm")

        change.finish()
        change.accept(change.send())
        change.finish()
        end_load(change)
        change.check_made()


@pytest.mark.parametrize("kind", CHANGES)
def test_killed_at_each_step(folder, start, kind, report):
    """The last round is the first whose step the change does not reach: it is killed after."""
    target, states = start(env=TRIPWIRE), []
    for step in itertools.count(1):
        change, answered, finished = kind(folder, target), False, False
        target.call("tripwire_arm", step=step)
        try:
            request = change.send()
            keep_loading(change, 20)
            answered = change.accept(request)
            change.finish()
            finished = True
        except (ConnectionError, ProcessError):
            with pytest.raises(ProcessError, match="exited with status -9"):
                target.wait()
        target.kill()
        end_load(change)

        target = start(env=TRIPWIRE)
        change.move_to(target)
        states.append(change.recover())
        assert states[-1] or not answered, f"step {step} took back a change that was answered"
        change.accept(change.send())
        change.finish()
        change.check_made()
        if finished:
            break
    assert len(states) > 1, "the tripwire saw no step"
    report(
        f"{kind.__name__}: killed at {len(states)} steps, {states.count(False)} in the old state"
    )


@pytest.mark.parametrize("ending", ["delete", "destroy", "sigterm"])
def test_all_calls_at_once(folder, start, ending):
    target, rng = start(reactors=2), random.Random(ending)
    change = Change(folder, target)
    volume, load = change.volume, change.load
    keys = [add_key(volume, f"key{number}") for number in range(3)]
    names = [volume.key_name, *(key["params"]["name"] for key in keys)]
    resize_base(volume, 512 * MIB)

    def send_some():
        calls = [
            ("rekey", {"key_name": rng.choice(names)}),
            ("rekey", {"key_name": rng.choice(names), "reencrypt": True}),
            ("grow", {"size_mib": volume.stats()["size_mib"] + 50}),
            ("scrub_start", {"compact": True}),
            ("scrub_stop", {}),
            ("seal", {}),
            ("set_options", {"cache_mib": rng.randint(1, 4)}),
        ]
        rng.shuffle(calls)
        return [send(target, verb, name=volume.name, **params) for verb, params in calls]

    def outcome(request, *codes):
        try:
            request.result()
        except RpcError as error:
            assert error.code in codes, error

    for _ in range(4):
        requests = send_some()
        load.start(60)
        for request in requests:
            outcome(request, Code.BUSY)
    load.run(0)
    assert volume.stats()["growths"] > 0
    assert_untroubled(volume)
    volume.params["key_name"] = settings(volume)["key_name"]
    volume.close()
    change.recover()

    requests = send_some()
    if ending == "sigterm":
        target.terminate()
        for request in requests:
            request.abandon()
        volume.attach(start(calls=keys))
    else:
        volume.call(ending, **({"uuid": change.uuid} if ending == "destroy" else {}))
        for request in requests:
            outcome(request, Code.BUSY, Code.NO_DEVICE)
        target.unexport(volume.name)

    if ending == "destroy":
        refused(Code.ANCHOR_MISSING, volume.open)
        return
    codes = (change.try_open(key_name=name) for name in names)
    assert set(itertools.takewhile(bool, codes)) <= {Code.WRONG_KEY}
    change.verify_recovery()


def test_create_says_try_again_while_the_name_is_on_its_way_in_or_out(volume, target):
    params = {**volume.params, "anchor": "memory:?delay_ms=100", "format": True}

    def send_in_order(verb, params):
        """To SPDK's own socket: pac_tgt's has a thread for each connection, and so no order."""
        inner = target.socket.with_name(f"{target.socket.name}.in")
        return Request(inner, f"bdev_pac_{verb}", params, TIMEOUT)

    def create_after(verb, **given):
        """Both are waiting when the target next looks."""
        os.kill(target.pid, signal.SIGSTOP)
        first, second = send_in_order(verb, given), send_in_order("create", params)
        os.kill(target.pid, signal.SIGCONT)
        first.result()
        return refused(Code.BUSY, second.result)

    assert "opening" in create_after("create", **params)
    refused(Code.NAME_TAKEN, volume.open, **params)
    volume.connect().write(0, content(0, 1))
    assert "closing" in create_after("delete", name=volume.name)


def test_sigterm_around_the_end_of_a_growth_exits_cleanly(folder, start):
    """SPDK's NVMe-oF target may crash if a namespace is resized while it shuts down."""
    for step in range(12):
        target = start(reactors=2)
        (folder / str(step)).mkdir()
        volume = Volume(folder / str(step), 16 * MIB)
        volume.attach(target)
        volume.format(anchor="memory:?delay_ms=20")
        volume.connect()
        resize_base(volume, 64 * MIB)
        request = send(target, "grow", name=volume.name)
        time.sleep(0.003 * step)
        target.terminate()
        request.abandon()
        assert "pending state change" not in target.log()
