# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A seal is only as good as the flush before it: that must reach every disk, or be vouched for."""

from contextlib import suppress

import pytest

import bases
import cacheless
from bases import Stack
from harness.config import call
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.paths import BUILD
from harness.process import wait_for
from harness.target import unused_port
from harness.volume import Code
from model import content
from refusal import assert_refused


def put_error_bdev_on_top(volume):
    below = volume.params["base_bdev_name"]
    volume.below.append(call("bdev_error_create", base_name=below))
    volume.params["base_bdev_name"] = f"EE_{below}"
    return f"EE_{below}"


def close_failed(volume):
    """Closing reports writes that it could not seal, and closes all the same."""
    with suppress(RpcError):
        volume.close()


def assert_seal_needs_a_flush_of(volume, target, error_bdev):
    """The bdev's flushes begin to fail, which nothing notices unless it sends one."""
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1), fua=True)
    anchor = volume.anchor.read_bytes()
    target.call(
        "bdev_error_inject_error", name=error_bdev, io_type="flush", error_type="failure", num=1000
    )
    disk.write(0, content(0, 2))
    flush = disk.submit(disk.flush_command())
    wait_for(lambda: volume.stats()["io_errors"], "a flush of the base to fail")
    assert volume.anchor.read_bytes() == anchor
    target.call("bdev_error_inject_error", name=error_bdev, io_type="clear", error_type="failure")
    assert disk.wait(flush) == 0
    assert volume.anchor.read_bytes() != anchor
    volume.close()


def assert_needs_assume_durable(volume, *words):
    assert_refused(volume, Code.UNSUPPORTED, "assume_durable", *words, format=True)
    volume.format(assume_durable=True)
    volume.connect().write(0, content(0, 1), fua=True)
    volume.close()
    # The statement is about the base as it is now, so the volume does not remember it.
    assert_refused(volume, Code.UNSUPPORTED, "assume_durable", *words)
    volume.open(assume_durable=True)
    assert volume.connect().read(0) == content(0, 1)


def test_base_without_a_flush(folder, target):
    volume = Stack(folder)
    bases.lvol(volume)
    volume.attach(target)
    assert_needs_assume_durable(volume, "no flush")


def test_volume_flushes_the_file_beneath_uring(folder, start):
    volume = Stack(folder)
    bases.uring(volume)
    bases.passthru(volume)
    volume.attach(start(env={"LD_PRELOAD": str(BUILD / "test" / "libtripwire.so")}))
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1), fua=True)
    disk.write(0, content(0, 2))
    anchor = volume.anchor.read_bytes()
    volume.target.call("tripwire_arm", step=1, fail=True)
    flush = disk.submit(disk.flush_command())
    wait_for(lambda: "flush" in volume.stats()["last_error"], "a flush of the file to fail")
    assert volume.anchor.read_bytes() == anchor
    volume.target.call("tripwire_arm", step=0, fail=True)
    assert disk.wait(flush) == 0
    volume.close()

    # Flushing the file that has the name now would not reach the writes.
    volume.new_image("other").replace(volume.image)
    assert_refused(volume, Code.UNSUPPORTED, "no longer the file")


def test_module_that_is_not_known_to_flush(folder, start):
    volume = Stack(folder, base_bdev_name="strange")
    bases.passthru(volume)
    volume.attach(start(env={"LD_PRELOAD": str(BUILD / "test" / "libstranger.so")}))
    words = ("stranger bdev 'strange' is not known", "assume_durable")
    for name in ("strange", "through"):
        assert_refused(volume, Code.UNSUPPORTED, *words, base_bdev_name=name, format=True)


def test_remote_target_that_reports_no_cache(folder, start):
    volume = Stack(folder)
    error_bdev = put_error_bdev_on_top(volume)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote, error_bdev)
    address = volume.below[-1]["params"]
    with cacheless.relay_to(int(address["trsvcid"])) as port:
        address["trsvcid"] = str(port)
        volume.attach(start())
        assert_refused(volume, Code.UNSUPPORTED, "no write cache", "assume_durable", format=True)
        volume.params["assume_durable"] = True
        assert_seal_needs_a_flush_of(volume, remote, error_bdev)


def test_second_path_to_a_cached_namespace(folder, start):
    volume = Stack(folder)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote, multipath="multipath")
    volume.attach(start())
    volume.format()

    path = {**volume.below[-1]["params"], "trsvcid": str(unused_port())}
    address = {"trtype": "TCP", "traddr": path["traddr"], "trsvcid": path["trsvcid"]}
    remote.call("nvmf_subsystem_add_listener", nqn=path["subnqn"], listen_address=address)
    volume.target.call("bdev_nvme_attach_controller", **path)
    with pytest.raises(NvmeError):
        volume.connect().write(0, content(0, 1), fua=True)
    close_failed(volume)
    assert_refused(volume, Code.UNSUPPORTED, "several paths", "failover", "assume_durable")
    volume.open(assume_durable=True, clients_restarted=True)
    volume.connect().write(0, content(0, 2), fua=True)


def test_raid_with_a_member_without_a_flush(folder, target):
    volume = Stack(folder)
    bases.uring(volume)
    bases.raid(volume, "raid1")
    volume.attach(target)
    assert_needs_assume_durable(volume, "no flush")


def test_stack_on_nvme_whose_flushes_are_dropped(folder, start):
    volume = Stack(folder)
    bases.nvme(volume, bases.start_remote(start, volume), flush=False)
    target = start()
    volume.attach(target)
    words = ("enable_flush", "bdev_nvme_set_options", f"'{bases.NAMESPACE}'")

    layers = {
        "through": call("bdev_passthru_create", name="through", base_bdev_name=bases.NAMESPACE),
        "EE_through": call("bdev_error_create", base_name="through"),
        "EE_throughp0": call("bdev_split_create", base_bdev="EE_through", split_count=2),
        "slow": call(
            "bdev_delay_create", name="slow", base_bdev_name="EE_throughp0", avg_read_latency=1,
            p99_read_latency=1, avg_write_latency=1, p99_write_latency=1,
        ),
        "raid": call(
            "bdev_raid_create", name="raid", raid_level="raid0", strip_size_kb=64,
            base_bdevs=["memory", "slow"],
        ),
    }  # fmt: skip
    target.call("bdev_malloc_create", name="memory", num_blocks=8192, block_size=4096)
    for name, layer in layers.items():
        target.apply(layer)
        assert_refused(volume, Code.UNSUPPORTED, f"'{name}'", *words, base_bdev_name=name)
    as_meta = {"base_bdev_name": "EE_throughp1", "meta_bdev_name": "raid"}
    assert_refused(volume, Code.UNSUPPORTED, *words, **as_meta)


@pytest.mark.parametrize(
    ("assume_durable", "enable_flush"), [(False, False), (False, True), (True, True)]
)
def test_flush_reaches_a_remote_disk(folder, start, assume_durable, enable_flush):
    volume = Stack(folder, assume_durable=assume_durable)
    error_bdev = put_error_bdev_on_top(volume)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote, error_bdev, flush=enable_flush)
    volume.attach(start())
    assert_seal_needs_a_flush_of(volume, remote, error_bdev)


def test_flush_reaches_the_last_member_of_a_raid(folder, target):
    """A raid says that it has no write cache, whatever its members have."""
    volume = Stack(folder)
    error_bdev = put_error_bdev_on_top(volume)
    bases.raid(volume, "raid0")
    volume.below[-1]["params"]["base_bdevs"].reverse()
    volume.attach(target)
    assert_seal_needs_a_flush_of(volume, target, error_bdev)


def test_flush_reaches_the_data_beside_a_metadata_base(folder, target):
    volume = Stack(folder)
    error_bdev = put_error_bdev_on_top(volume)
    bases.second_base(volume)
    volume.attach(target)
    assert_seal_needs_a_flush_of(volume, target, error_bdev)


def test_volume_has_a_write_cache_though_its_base_has_none(folder, start):
    volume = Stack(folder, assume_durable=True)
    bases.uring(volume)
    volume.attach(start(env=bases.PROBE))
    volume.format()
    assert volume.target.call("probe_write_caches") == [volume.name]
