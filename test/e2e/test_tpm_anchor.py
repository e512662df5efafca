# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The tpm2: anchor alone, call by call. A record or a secret is one byte value, repeated."""

import hmac
import itertools
import os
import struct
import subprocess
from functools import partial
from typing import NamedTuple

import pytest

from anchor_owner import owners
from harness.paths import BUILD
from harness.process import TIMEOUT
from harness.volume import Code
from tpm import (
    CHANGES,
    HEADER,
    INDEX,
    RC_EXCLUSIVE,
    RC_HANDLE_1,
    RC_NV_RATE,
    RC_NV_SPACE,
    Command,
    Tpm,
    bare,
    code_of,
    refusal,
)

SECRET, NEXT_SECRET, OTHER_SECRET = 11, 12, 13
OWNER_PASSWORD = "pässword &1"


class Outcome(NamedTuple):
    code: int
    message: str
    record: bytes


def call(uri, kind, expected=0, record=0, secret=SECRET, previous=0):
    """Each call is a new process. Those that meet the bus's faults run under ASan."""
    variant = "asan" if "port=" in uri else "release"
    argv = [
        BUILD / "test" / f"anchor_call_{variant}",
        uri,
        kind,
        *map(str, (expected, record, secret, previous)),
    ]
    output = subprocess.check_output(argv, text=True, timeout=TIMEOUT).splitlines()
    code, message = output[0].split(" ", 1)
    return Outcome(int(code), message, bytes.fromhex(output[1]))


def succeed(*args):
    assert call(*args)[:2] == (0, "")


def fail(code, remedy, *args):
    outcome = call(*args)
    assert outcome.code == code, outcome.message
    assert remedy in outcome.message


def load(uri):
    code, message, record = call(uri, "load")
    if code == Code.ANCHOR_MISSING:
        return None
    assert (code, message, record) == (0, "", record[:1] * 512)
    return record[0]


def test_conformance(tpm):
    suite = BUILD / "unit/asan/lib/anchor/conformance_ut"
    subprocess.run(
        suite, env={**os.environ, "PAC_UT_ANCHOR": tpm.uri()}, check=True, timeout=TIMEOUT
    )
    for kind in ("nv-index", "transient", "loaded-session"):
        assert tpm.handles(kind) == []


# An index's life: each call, and the record that it leaves.
LIFE = [
    (("create", 0, 1, SECRET), 1),
    (("swap", 1, 2, SECRET), 2),
    (("reformat", 2, 3, NEXT_SECRET), 3),
    (("swap", 3, 4, OTHER_SECRET, NEXT_SECRET), 4),
    (("remove", 4), None),
]
STAGES = ["create", "swap", "reformat", "reencrypt", "remove"]


@pytest.mark.parametrize("stage", range(len(LIFE)), ids=STAGES)
def test_power_cut_after_each_command_is_fixed_by_a_retry(tpm, bus, stage):
    for step, _ in LIFE[:stage]:
        succeed(tpm.uri(), *step)
    before = load(tpm.uri())
    step, after = LIFE[stage]
    state = tpm.folder / "tpm2-00.permall"
    start, seen = state.read_bytes(), set()

    def cut(commands, command):
        answer = bus.forward(command)
        if len(bus.traffic) < commands:
            return answer
        tpm.power_off()
        return b""

    for commands in itertools.count(1):
        bus.traffic.clear()
        with bus.answering(partial(cut, commands)):
            outcome = call(bus.uri(), *step)
        if outcome.code == 0:
            break
        assert outcome.code == Code.ANCHOR_DOWN, outcome.message
        tpm.power_on()
        seen.add(found := load(tpm.uri()))
        if STAGES[stage] == "reencrypt" and found == after:
            # Whoever has the old key knows the old secret, and must never get this record with it.
            succeed(tpm.uri(), "verify", after, 0, OTHER_SECRET)
        succeed(tpm.uri(), *step)
        assert load(tpm.uri()) == after

        tpm.power_off()
        state.write_bytes(start)
        tpm.power_on()
    assert seen == {before, after}


@pytest.mark.parametrize("kind", ["create", "reformat"])
def test_format_that_was_cut_before_its_write_is_retried_with_another_secret(tpm, bus, kind):
    if kind == "reformat":
        succeed(tpm.uri(), "create", 0, 1, OTHER_SECRET)
    with bus.holding_back(Command.WRITE):
        fail(Code.ANCHOR_DOWN, "Cannot write", bus.uri(), kind, 1, 2, SECRET)
    tpm.power_cycle()

    succeed(tpm.uri(), kind, 1, 3, NEXT_SECRET)
    fail(Code.ANCHOR_FOREIGN, "secret", tpm.uri(), "swap", 3, 4, SECRET)
    succeed(tpm.uri(), "swap", 3, 4, NEXT_SECRET)


def test_only_the_secret_writes_and_wrong_ones_never_lock_out(tpm):
    """swtpm allows three failures."""
    succeed(tpm.uri(), "create", 0, 1)
    for wrong in range(100, 105):
        fail(Code.ANCHOR_FOREIGN, "secret", tpm.uri(), "swap", 1, 2, wrong)
        tpm.power_cycle()
    # Even a swap that has nothing to write vouches for the index.
    fail(Code.ANCHOR_FOREIGN, "secret", tpm.uri(), "swap", 1, 1, OTHER_SECRET)
    for authority in (INDEX, "o", "p"):
        with pytest.raises(subprocess.CalledProcessError) as error:
            tpm.tool("nvwrite", f"--hierarchy={authority}", "--input=-", INDEX, stdin=bytes(512))
        assert b"authorization" in error.value.stderr
    assert (load(tpm.uri()), tpm.failed_tries()) == (1, 0)
    succeed(tpm.uri(), "swap", 1, 2)


def test_rate_limit_that_admits_one_change_at_a_time(bus):
    refuse = itertools.cycle([True, False])

    def limit(command):
        if code_of(command) in CHANGES and next(refuse):
            return refusal(RC_NV_RATE)
        return bus.forward(command)

    with bus.answering(limit):
        for step, after in LIFE:
            succeed(bus.uri(), *step)
            succeed(bus.uri(), *step)
            assert load(bus.uri()) == after
    # Neither a retry nor a repeated call adds to the wear.
    assert bus.changes() == [
        *(Command.DEFINE, Command.WRITE),
        Command.WRITE,
        *(Command.CHANGE_AUTH, Command.WRITE),
        *(Command.CHANGE_AUTH, Command.WRITE),
        Command.UNDEFINE,
    ]


def test_slots_that_cut_calls_left_filled_are_freed(tpm, bus):
    """swtpm has three slots for sessions and three for keys, and no resource manager."""
    with bus.answering(lambda cmd: b"" if code_of(cmd) == Command.FLUSH else bus.forward(cmd)):
        for _ in range(3):
            fail(Code.ANCHOR_DOWN, "Cannot", bus.uri(), "create", 0, 1)
    assert len(tpm.handles("transient")) == len(tpm.handles("loaded-session")) == 3
    succeed(tpm.uri(), "create", 0, 1)
    assert tpm.handles("transient") == tpm.handles("loaded-session") == []


def test_answer_to_an_earlier_read_is_refused(bus):
    succeed(bus.uri(), "create", 0, 1)
    succeed(bus.uri(), "swap", 1, 2)
    (stale,) = (answer for command, answer in bus.traffic if code_of(command) == Command.READ)
    with bus.answering(lambda cmd: stale if code_of(cmd) == Command.READ else bus.forward(cmd)):
        fail(Code.ANCHOR_DOWN, "Cannot read", bus.uri(), "swap", 1, 3)
    assert load(bus.uri()) == 2


def test_write_that_was_held_back_does_not_undo_later_ones(tpm, bus):
    succeed(tpm.uri(), "create", 0, 1)
    with bus.holding_back(Command.WRITE) as held:
        fail(Code.ANCHOR_DOWN, "Cannot write", bus.uri(), "swap", 1, 2)
    succeed(tpm.uri(), "swap", 1, 2)
    succeed(tpm.uri(), "swap", 2, 3)
    answer = tpm.exchange(*held)
    assert (load(tpm.uri()), code_of(answer)) == (3, RC_EXCLUSIVE)


@pytest.mark.parametrize(
    "stage, code",
    [(0, Command.WRITE), (2, Command.CHANGE_AUTH), (3, Command.CHANGE_AUTH), (4, Command.UNDEFINE)],
)
def test_any_change_that_was_held_back_ends_with_the_next_look(tpm, bus, stage, code):
    for step, _ in LIFE[:stage]:
        succeed(tpm.uri(), *step)
    with bus.holding_back(code) as held:
        fail(Code.ANCHOR_DOWN, "Cannot", bus.uri(), *LIFE[stage][0])
    load(tpm.uri())
    assert code_of(tpm.exchange(*held)) == RC_EXCLUSIVE


def test_swap_gets_past_other_programs_and_a_resource_manager(tpm, bus):
    """A resource manager saves a session after each command, and loads it for the next."""
    intrusions = iter(range(10))

    def share(command):
        if code_of(command) == Command.WRITE:
            # It follows the header, two handles and a size.
            session = command[HEADER.size + 12 :][:4]
            context = tpm.exchange(bare(Command.CONTEXT_SAVE, session))[HEADER.size :]
            if next(intrusions, None) is not None:
                assert code_of(tpm.exchange(bare(Command.GET_RANDOM, b"\0\1"))) == 0
            assert code_of(tpm.exchange(bare(Command.CONTEXT_LOAD, context))) == 0
        return bus.forward(command)

    succeed(tpm.uri(), "create", 0, 1)
    with bus.answering(share):
        succeed(bus.uri(), "swap", 1, 2)
    assert (load(tpm.uri()), len(bus.changes())) == (2, 11)


def test_verify_needs_the_record_and_a_secret_and_changes_nothing(tpm, bus):
    fail(Code.ANCHOR_DAMAGED, "forged", bus.uri(), "verify", 1)
    succeed(tpm.uri(), "create", 0, 1)
    succeed(bus.uri(), "verify", 1)
    fail(Code.ANCHOR_DAMAGED, "forged", bus.uri(), "verify", 2)
    fail(Code.ANCHOR_FOREIGN, "secret", bus.uri(), "verify", 1, 0, NEXT_SECRET, SECRET)
    assert bus.changes() == []

    # A volume whose key does not fit has zeroes for a secret, and anyone can derive from those.
    succeed(tpm.uri(), "reformat", 1, 2, 0)
    fail(Code.ANCHOR_FOREIGN, "key", bus.uri(), "verify", 2, 0, 0)


@pytest.mark.parametrize("record", [1, 2])
def test_previous_secret_writes_no_more(tpm, record):
    succeed(tpm.uri(), "create", 0, 1)
    fail(Code.IN_USE, "overwritten", tpm.uri(), "swap", 8, 9, NEXT_SECRET, SECRET)
    succeed(tpm.uri(), "verify", 1)
    succeed(tpm.uri(), "swap", 1, record, NEXT_SECRET, SECRET)
    fail(Code.ANCHOR_FOREIGN, "secret", tpm.uri(), "swap", record, 3, SECRET)
    succeed(tpm.uri(), "swap", record, 3, NEXT_SECRET)


def test_create_that_is_refused_leaves_no_index(tpm, bus):
    full = refusal(RC_NV_SPACE)
    with bus.answering(lambda cmd: full if code_of(cmd) == Command.WRITE else bus.forward(cmd)):
        fail(Code.ANCHOR_DOWN, "memory is full", bus.uri(), "create", 0, 1)
    assert tpm.handles("nv-index") == []


def test_new_password_goes_only_to_the_tpm_that_has_the_old_one(tpm, bus):
    """The link puts another key, from the same TPM, into each answer."""

    def swap_key(command):
        answer = bus.forward(command)
        if code_of(command) != Command.CREATE_PRIMARY:
            return answer
        # An answer has a handle, the size of its parameters, those, and then the sessions.
        start = HEADER.size + 8
        size = int.from_bytes(answer[start - 4 : start])
        return answer[:start] + other_key[start:][:size] + answer[start + size :]

    succeed(bus.uri(), "create", 0, 1)
    other_key = next(reply for cmd, reply in bus.traffic if code_of(cmd) == Command.CREATE_PRIMARY)
    tpm.power_cycle()
    bus.traffic.clear()
    with bus.answering(swap_key):
        fail(Code.ANCHOR_DOWN, "Cannot reach", bus.uri(), "swap", 1, 2, NEXT_SECRET, SECRET)
    assert [code_of(cmd) for cmd, _ in bus.traffic].count(Command.CREATE_PRIMARY) == 1
    assert bus.changes() == []


@pytest.fixture
def node(bus):
    """An owner of record 1."""
    with owners() as start:
        node = start(bus.uri())
        node.succeed("create 1")
        yield node


def test_removed_index_is_restored_and_a_check_writes_nothing(tpm, bus, node):
    tpm.power_cycle()
    bus.traffic.clear()
    assert node.succeed("swap 1 1").message == ""
    assert bus.changes() == []

    for line, record in [("swap 1 1", 1), ("swap 2 1", 2)]:
        tpm.tool("nvundefine", INDEX)
        assert node.succeed(line).message == "restored"
        assert tpm.record() == bytes([record]) * 512

    tpm.tool("nvundefine", INDEX)
    with bus.holding_back(Command.WRITE):
        node.fail("swap 3 2", Code.ANCHOR_DOWN)
    assert node.succeed("swap 3 2").message == "restored"
    assert node.succeed("swap 4 3").message == ""


def test_record_that_was_only_loaded_is_not_restored(tpm):
    succeed(tpm.uri(), "create", 0, 1)
    tpm.forge(bytes([7]) * 512)
    with owners() as start:
        node = start(tpm.uri())
        assert node.succeed("load").record == 7
        tpm.tool("nvundefine", INDEX)
        node.fail("swap 8 7", Code.IN_USE, "removed")
    assert tpm.handles("nv-index") == []


def test_password_goes_to_no_other_tpm(tpm, bus, node, folder):
    """The link claims that the index is gone, and offers another TPM's key for the password."""

    def deny_index(command):
        if code_of(command) == Command.CREATE_PRIMARY:
            return other.exchange(command)
        absent = code_of(command) == Command.READ_PUBLIC
        return refusal(RC_HANDLE_1) if absent else bus.forward(command)

    (folder / "other").mkdir()
    bus.traffic.clear()
    with Tpm(folder / "other") as other, bus.answering(deny_index):
        node.fail("swap 2 1", Code.ANCHOR_DOWN, "not given the index's password")
    assert bus.changes() == []
    node.succeed("swap 2 1")


def index_password(secret):
    """HKDF, as docs/anchors.md gives it."""
    key = hmac.digest(b"", bytes([secret]) * 32, "sha256")
    info = b"bdev_pac tpm2 index" + struct.pack("<Q", int(INDEX, 16))
    return hmac.digest(key, info + b"\1", "sha256")


def test_owner_password_is_needed_only_to_set_a_secret_and_to_remove(tpm, bus, folder):
    tpm.tool("changeauth", "--object-context=o", OWNER_PASSWORD)
    file = folder / "owner"
    as_owner = f"{bus.uri()}&owner_auth={file}"
    fail(Code.ANCHOR_DOWN, f"'{file}' does not exist", as_owner, "create", 0, 1)
    file.write_text("x" * 65)
    fail(Code.ANCHOR_DOWN, "more than the 64 bytes", as_owner, "create", 0, 1)
    file.write_text("another password\n")
    fail(Code.ANCHOR_DOWN, f"the password in '{file}' is wrong", as_owner, "create", 0, 1)

    texts = itertools.cycle([OWNER_PASSWORD, f"{OWNER_PASSWORD}\n", f"\ufeff{OWNER_PASSWORD}\r\n"])
    for stage, (step, after) in zip(STAGES, LIFE, strict=True):
        if stage == "swap":
            succeed(bus.uri(), *step)
        else:
            before = load(bus.uri())
            fail(Code.ANCHOR_DOWN, "&owner_auth=/PATH", bus.uri(), *step)
            assert load(bus.uri()) == before
            file.write_bytes(next(texts).encode())
            succeed(as_owner, *step)
        assert load(bus.uri()) == after
    assert tpm.failed_tries() == 0
    assert not any(OWNER_PASSWORD.encode() in command for command, _ in bus.traffic)


def test_index_password_never_crosses_the_bus_in_the_clear(tpm, bus):
    for step, after in LIFE[:-1]:
        succeed(bus.uri(), *step)
        password = index_password(step[3])
        read = tpm.tool("nvread", f"--auth=hex:{password.hex()}", "--size=512", INDEX)
        assert read == bytes([after]) * 512
        assert not any(password in command for command, _ in bus.traffic)


def test_index_of_another_program_is_left_alone(tpm):
    theirs = bytes([1]) * 512
    tpm.tool("nvdefine", "--size=512", INDEX)
    tpm.tool("nvwrite", "--input=-", INDEX, stdin=theirs)
    fail(Code.ANCHOR_DAMAGED, "another program's", tpm.uri(), "load")
    for kind in ("create", "swap", "reformat", "remove"):
        fail(Code.IN_USE, INDEX, tpm.uri(), kind, 1, 2)
    assert tpm.record() == theirs


def test_tpm_that_cannot_write_a_record_at_once_is_refused(bus):
    def shrink(command):
        buffer_max = struct.Struct(">II")
        answer = bus.forward(command)
        return answer.replace(buffer_max.pack(0x12C, 1024), buffer_max.pack(0x12C, 256))

    with bus.answering(shrink):
        fail(Code.UNSUPPORTED, "at most 256 bytes", bus.uri(), "create", 0, 1)
    assert bus.changes() == []


def test_tpm_that_is_not_ready_does_not_pass_for_an_empty_one(tpm):
    succeed(tpm.uri(), "create", 0, 1)
    tpm.tool("hierarchycontrol", "--hierarchy=p", "shEnable", "clear")
    for kind in ("load", "remove"):
        fail(Code.ANCHOR_DOWN, "hierarchy is disabled", tpm.uri(), kind, 1)
    tpm.power_off()
    tpm.power_on("not-need-init")
    fail(Code.ANCHOR_DOWN, "tpm2_startup", tpm.uri(), "load")
    tpm.tool("startup", "--clear")
    assert load(tpm.uri()) == 1
