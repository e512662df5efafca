# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""docs/guest.md, in a Debian guest. The tests are one story, and each goes on from the last."""

import json
import os
import re

import pytest

import image
from debian_guest import DEBIAN_12, DEBIAN_13, STEPS, DebianGuest
from harness import config
from harness.config import MIB
from harness.process import wait_for
from pacctl import Status
from test_guest import kernel_errors
from test_guest_database import CHECK, COMMITTING, SCHEMA
from test_key_memory import needs_root
from vm import GUEST_TIMEOUT

pytestmark = needs_root

GIB = 1024 * MIB
OPEN = "pacctl open -b /dev/vdb -k /etc/pac/data.key"
ODD = '/srv/50% "odd" $é\'s'

# The first and the third are faulty. The last has its base and its anchor on the first volume.
MORE_LINES = r"""
broken  /dev/vdx  /etc/pac/data.key  discard
layer   /dev/vdc  -  -  scratch
bad/name  /dev/vdx  /etc/pac/data.key
in-file /data/my\040base /etc/pac/data.key file:/data/anchor trust-anchor-file
"""

# It takes all but 24 MiB of what is available, and gives none back until it is ended.
HOG = """
import signal
free = int(open("/proc/meminfo").read().split("MemAvailable:")[1].split()[0])
held = b"x" * ((free - 24 * 1024) * 1024)
open("/tmp/hogging", "w").close()
signal.pause()
"""


class Story:
    """The guest, and what one test hands to the next."""

    def __init__(self, guest, disk):
        self.guest, self.disk = guest, disk
        self.yesterday = None
        self.committed = 0


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest", numbered=False)
    disk = config.sparse_file(folder / "data.img", 256 * MIB)
    with DebianGuest(folder, [disk, config.sparse_file(folder / "large.img", 108 * GIB)]) as guest:
        assert guest.boot(DEBIAN_12) == "running"
        guest.install()
        yield Story(guest, disk)
    for path in folder.glob("*.*"):
        path.unlink()


@pytest.fixture
def guest(story):
    yield story.guest
    print(story.guest.console()[-6000:])


def call(guest, name, method, **more):
    """pac_rpc takes seconds to start on this CPU."""
    request = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"name": name, **more}}
    )
    talk = f"coproc socat - UNIX:/run/pac_disk/{name}/rpc.sock"
    reply = json.loads(
        guest.run(f"{talk}; echo '{request}' >&${{COPROC[1]}}; head -n 1 <&${{COPROC[0]}}")
    )
    return reply.get("result", reply.get("error"))


def stats(guest, name):
    return call(guest, name, "bdev_pac_get_stats")


def worker(name):
    """The options that make pgrep and pkill find the process that has the volume."""
    group = f"/system.slice/system-pac_disk.slice/pac_disk@{name}.service"
    return f"--exact pac_disk_worker --cgroup {group}"


def kill(guest, name):
    guest.run(f"pkill -KILL {worker(name)}")


def kill_service(guest, name):
    guest.run(f"systemctl kill --signal KILL pac_disk@{name}")


def queue(name):
    return f"/sys/class/block/$(basename $(readlink /dev/pac/{name}))/queue"


def start_committing(guest):
    guest.run("rm -f /tmp/job*; echo 0 > /tmp/committed")
    guest.start(COMMITTING.replace("/mnt/", "/data/"))


def await_rows(guest, more=10):
    def committed():
        assert guest.run("cat /tmp/job*.log") == ""
        return max(map(int, guest.run("sleep 0.5; tail -n 2 /tmp/committed").split()))

    enough = committed() + more
    return wait_for(lambda: (rows := committed()) >= enough and rows, "more rows", GUEST_TIMEOUT)


def rows_found(guest):
    integrity, counts = guest.run(f'sqlite3 /data/db "{CHECK}"').splitlines()
    total, rows, last, intact = map(int, counts.split("|"))
    assert (integrity, total, last, intact) == ("ok", rows, rows, rows)
    return rows


def test_a_volume_is_made_closed_and_opened(story, guest):
    guest.step("format")
    guest.run(f'sqlite3 /data/db "{SCHEMA}"')
    status, text = guest.refusal("pacctl close data")
    assert status == Status.IN_USE and "is mounted" in text
    assert guest.refusal(f"{OPEN} data")[0] == Status.IN_USE
    guest.refusal("systemctl restart pac_disk@data")
    guest.step("close")
    assert guest.run("ls -A /dev/pac /run/pac_disk 2> /dev/null || true").split()[1:] == ["..lock"]
    assert "pac_disk" not in guest.run("cat /proc/keys")
    story.yesterday = image.snapshot(story.disk)
    assert b"SQLite format" not in b"".join(story.yesterday.values())

    guest.run("pacctl keygen /tmp/other.key")
    status, text = guest.refusal("pacctl open -b /dev/vdb -k /tmp/other.key data")
    assert status == Status.KEY and "key" in text
    status, text = guest.refusal(f"{OPEN} other")
    assert status == Status.ANCHOR and "goes with the name 'other'" in text
    assert guest.refusal(f"{OPEN} --format --force data")[0] == Status.ANCHOR
    assert guest.refusal("pacctl open --scratch -b /dev/vdb layer")[0] == Status.REFUSED
    assert guest.refusal("pacctl close data")[0] == Status.USAGE
    assert image.snapshot(story.disk) == story.yesterday
    assert re.search(r"^data +online", guest.step("open"), re.M)


def test_only_root_reaches_it(guest):
    assert guest.run("stat -Lc '%U %a' /dev/pac/data /run/pac_disk").split("\n") == [
        "root 600",
        "root 700",
    ]
    pid = guest.run(f"pgrep {worker('data')}")
    own = set(re.findall(r"socket:\[(\d+)", guest.run(f"ls -l /proc/{pid}/fd")))
    assert not own & set(guest.run("cat /proc/net/{tcp,tcp6,udp,udp6}").split())
    sockets = [line.split() for line in guest.run("cat /proc/net/unix").splitlines()]
    named = {fields[7] for fields in sockets if fields[6] in own and len(fields) > 7}
    # The other is only the lock on the TPM's index.
    assert {name for name in named if "/tpm2/" not in name} == {"/run/pac_disk/data/rpc.sock"}
    assert "not found" in call(guest, "data", "bdev_pac_rekey")["message"]


def test_flush_fua_and_discard_arrive(guest):
    guest.step("scratch")
    call(guest, "layer", "bdev_pac_set_options", seal_interval_ms=0)
    write = "dd if=/dev/urandom of=/dev/pac/layer bs=64k count=1 status=none oflag=direct"
    flushes = "awk '{ print $16 }' /sys/class/block/$(basename $(readlink /dev/pac/layer))/stat"

    guest.run(write)
    assert stats(guest, "layer")["unsealed_blocks"] == 16
    guest.run("sync /dev/pac/layer")
    assert stats(guest, "layer")["unsealed_blocks"] == 0
    before = guest.run(flushes)
    fua = "--rw=write --size=4k --ioengine=libaio --direct=1 --sync=dsync"
    guest.run(f"fio --name=fua --filename=/dev/pac/layer {fua}")
    found = stats(guest, "layer")
    assert (found["bytes_written"], found["unsealed_blocks"]) == (68 * 1024, 0)
    assert guest.run(flushes) == before, "the kernel has sent a flush, and not FUA"
    guest.run("blkdiscard --length 5G /dev/pac/layer; cmp -n 65536 /dev/pac/layer /dev/zero")
    assert stats(guest, "layer")["bytes_discarded"] == 5 * GIB


def test_it_is_small_and_sleeps(guest, report):
    scatter = "--rw=randwrite --ioengine=libaio --direct=1 --iodepth=32 --number_ios=2000"
    guest.run(f"fio --name=scatter --filename=/dev/pac/layer {scatter} --norandommap --end_fsync=1")
    found = stats(guest, "layer")
    assert found["size_mib"] > 100 * 1024
    sizes = guest.run("ps -o rss= -p $(pgrep -d , -f '^[^ ]*/pac_disk layer')")
    resident = sum(map(int, sizes.split())) // 1024
    report(f"pac_disk has {resident} MiB resident, with a cache of {found['cache_size_mib']} MiB")
    # Even once the cache and the pending table have filled.
    assert resident + found["cache_size_mib"] + 32 <= 256

    def activity(name):
        """How often its processes have run, their hundredths of a second, and the clock's."""
        each = f"for pid in $(pgrep -f '^[^ ]*/{name}'); do"
        used = "awk '{ print \"ticks:\", $14 + $15 }' /proc/$pid/stat"
        text = guest.run(f"{each} cat /proc/$pid/task/*/status; {used}; done; cat /proc/uptime")
        counts = (re.findall(rf"{what}:\s+(\d+)", text) for what in ("ctxt_switches", "ticks"))
        return *(sum(map(int, found)) for found in counts), 100 * float(text.split()[-2])

    def is_quiet(name):
        before = activity(name)
        guest.run("sleep 2")
        runs, used, passed = (now - then for now, then in zip(activity(name), before, strict=True))
        assert before[0] > 0
        return runs <= passed / 20 and used <= passed / 20

    for name in ("pac_disk layer", "pac_tgt"):
        wait_for(lambda name=name: is_quiet(name), f"{name} to sleep")
    assert int(guest.run("ps -o rss= -C pac_tgt")) < 32 * 1024, "pacctl status has started SPDK"


def test_a_scratch_volume_outlasts_its_target_and_not_its_close(guest):
    # A request of 1 MiB is larger than the target's own buffers.
    guest.run(f"echo 1024 > {queue('layer')}/max_sectors_kb; head -c 2M /dev/urandom > /tmp/kept")
    guest.run("dd if=/tmp/kept of=/dev/pac/layer bs=1M oflag=direct")
    guest.run("pkill -HUP pac_disk")
    kill_service(guest, "layer")
    guest.run("dd if=/dev/pac/layer bs=1M count=2 iflag=direct | cmp - /tmp/kept")

    status, text = guest.refusal("pacctl close layer < /dev/pac/layer")
    assert status == Status.IN_USE and "a program has" in text
    guest.run("cmp -n 2M /dev/pac/layer /tmp/kept; pacctl close /dev/pac/layer")
    guest.step("scratch")
    guest.run("cmp -n 2M /dev/pac/layer /dev/zero; pacctl close layer")

    # A partition table leaves the start of the first header, and all of the second.
    guest.run("dd if=/dev/vdc of=/tmp/first count=1; echo , | sfdisk -q /dev/vdc")
    assert guest.refusal(STEPS["scratch"].strip())[0] == Status.REFUSED
    guest.run("dd if=/tmp/first of=/dev/vdc conv=fsync")


def test_a_file_anchor_needs_a_word_and_a_lost_write_is_never_hidden(guest):
    guest.run(f"cat > /tmp/folder << 'END'\n{ODD}\nEND")
    enter = 'mkdir -p "$(< /tmp/folder)"; cd "$(< /tmp/folder)"'
    command = 'pacctl open -b base -k /dev/stdin -a "file:$PWD/anchor" odd < <(cat /tmp/other.key)'
    guest.run(f"{enter}; truncate -s 16M base")
    status, text = guest.refusal(f"{enter}; {command} --format")
    assert status == Status.REFUSED and "--trust-anchor-file" in text

    guest.run(f"{enter}; {command} --format --trust-anchor-file")
    write = "dd if=/tmp/kept of=/dev/pac/odd bs=4k count=1 oflag=direct"
    read = "dd if=/dev/pac/odd of=/dev/null bs=4k count=1 iflag=direct"
    put_back = "dd if=old of=base bs=1M conv=notrunc,fsync"
    stop = f"pkill -STOP {worker('odd')}"
    # The base is away for a while when the target restarts.
    guest.run(f"{enter}; mv base away")
    kill(guest, "odd")
    guest.run("until journalctl -u pac_disk@odd | grep 'cannot be opened'; do sleep 0.3; done")
    guest.run(f"{enter}; mv away base; {read}")

    call(guest, "odd", "bdev_pac_set_options", seal_interval_ms=0)
    guest.run(f"{enter}; cp base old; {write}; {stop}; {put_back}")
    kill(guest, "odd")
    assert "Input/output error" in guest.refusal(read)[1]
    assert "lost completed writes" in guest.refusal("pacctl close odd")[1]
    guest.run(f"{enter}; {command} --trust-anchor-file; {read}")

    guest.run(f"{enter}; {write} conv=fsync; {stop}; {put_back}")
    holding = f"exec 3< /dev/pac/odd; pkill -KILL {worker('odd')}; {read}"
    assert "Input/output error" in guest.refusal(holding)[1]
    assert guest.refusal("pacctl close odd")[0] == Status.TAMPERED
    guest.run("dmesg --clear")


def test_it_is_backed_up_and_grows_while_mounted(story, guest):
    assert re.search(r"^kind: +full", guest.step("upkeep"), re.M)
    guest.refusal("dpkg --remove bdev-pac")
    os.truncate(story.disk, 320 * MIB)
    guest.resize(story.disk)
    size = "df --output=size -m /data | tail -n 1"
    before = int(guest.run(size))
    guest.step("grow")
    assert int(guest.run(size)) > before + 32
    limit = f"cat {queue('data')}/discard_max_bytes"
    wait_for(lambda: guest.run(limit) == str(256 * MIB), "the limit that a new size resets")


def test_writeback_gets_through_when_memory_is_short(guest):
    guest.run(f"cat > /tmp/hog << 'END'\n{HOG}\nEND")
    guest.run(
        "systemd-run --unit hog python3 /tmp/hog; until [ -e /tmp/hogging ]; do sleep 1; done"
    )
    # The target stops first, so that the write cannot end before the kill.
    guest.run(f"pkill -STOP {worker('data')}")
    writing = guest.start("dd if=/dev/zero of=/data/bulk bs=1M count=40 conv=fsync")
    guest.run("until pgrep -x dd; do sleep 0.1; done; sleep 2; pgrep -x dd")
    kill(guest, "data")
    writing()
    guest.run("systemctl stop hog; rm /data/bulk")
    assert not kernel_errors(guest)


def test_every_committed_row_outlasts_a_kill_and_a_power_cut(story, guest):
    guest.step("boot")
    guest.run("truncate -s 16M '/data/my base'")
    guest.run(f"cat >> /etc/pactab << 'END'{MORE_LINES}END")
    guest.run("pacctl open --format in-file; sync")
    start_committing(guest)
    await_rows(guest)
    kill_service(guest, "data")
    story.committed = await_rows(guest)
    assert not kernel_errors(guest)
    guest.cut_power()

    assert guest.boot(DEBIAN_13) == "degraded"
    assert guest.run("uname -r").startswith("6.12")
    assert rows_found(guest) >= story.committed


def test_a_faulty_line_is_named_and_the_others_open(guest):
    assert guest.run("ls /dev/pac").split() == ["data", "in-file", "layer"]
    failed = guest.run("systemctl --failed --plain --no-legend")
    assert [line.split()[0] for line in failed.splitlines()] == ["pactab.service"]
    for text in (guest.console(), guest.run("journalctl -b -t pacctl")):
        assert "/etc/pactab, line 2: the fourth column is the anchor" in text
        assert "/etc/pactab, line 4: 'bad/name' cannot name a volume" in text
    assert "blockdev@dev-pac-in\\x2dfile.target" in guest.run(
        "systemctl list-dependencies --before pac_disk@in-file"
    )
    guest.run("timeout 100 systemctl restart pactab@data; mountpoint /data")
    guest.run("echo , | sfdisk -q /dev/pac/in-file; pacctl close in-file")
    guest.run(
        "pacctl open in-file; test -b /dev/pac/in-file-part1; systemctl is-active pactab@in-file"
    )
    guest.run("pacctl close layer; systemctl start dev-pac-layer.device")
    assert guest.run(f"cat {queue('layer')}/max_sectors_kb") == "128"


def test_a_shutdown_unmounts_and_then_closes(story, guest):
    start_committing(guest)
    await_rows(guest)
    kill(guest, "data")
    await_rows(guest)
    guest.run("pkill sqlite3; sleep 1; blkdiscard --zeroout --length 1M /dev/pac/layer")
    assert stats(guest, "layer")["bytes_discarded"] == MIB
    story.committed = rows_found(guest)
    assert not kernel_errors(guest)
    # systemd knows of no order between this mount and its volume.
    guest.run("mkfs.ext4 -q /dev/pac/in-file-part1; mount /dev/pac/in-file-part1 /mnt")
    guest.run("echo kept > /mnt/note")
    # A database may write until its very end, and the target may die just then.
    guest.run(f"echo 'pkill -KILL {worker('data')}; echo last > /data/words' > /root/stop")
    unit = "-p RemainAfterExit=yes -p RequiresMountsFor=/data -p 'ExecStop=sh /root/stop'"
    guest.run(f"systemd-run {unit} true")
    guest.shut_down()

    console = guest.console()
    assert not re.findall(r".*(?:I/O error|EXT4-fs error|timed out|stop job).*", console)
    order = ["Unmounted mnt.mount", "Stopped pac_disk@in-file", "Unmounted data.mount"]
    order += ["Stopped pac_disk@data"]
    places = [console.index(words) for words in order]
    assert places == sorted(places)


def test_yesterdays_disk_is_refused(story, guest):
    today = image.snapshot(story.disk)
    image.restore(story.disk, story.yesterday)
    assert guest.boot(DEBIAN_12) == "maintenance"
    wait_for(
        lambda: re.search(r"pacctl.*rollback or tampering", guest.console()),
        "the console's message",
    )
    assert not {"data", "in-file"} & set(guest.run("ls /dev/pac || true").split())
    status, text = guest.refusal("pacctl open data")
    assert status == Status.TAMPERED and "rollback or tampering" in text

    image.restore(story.disk, today)
    guest.run("pacctl open data")
    assert stats(guest, "data")["recovered_records"] == 0
    assert "needs_recovery" not in guest.run("dumpe2fs -h /dev/pac/data")
    guest.run("e2fsck -f -n /dev/pac/data; mount /data")
    assert rows_found(guest) == story.committed
    guest.run("pacctl open in-file; mount /dev/pac/in-file-part1 /mnt")
    assert guest.run("cat /mnt/note /data/words").split() == ["kept", "last"]
