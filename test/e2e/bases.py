# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Volumes on each kind of base, and the checks that every one of them must pass."""

from harness import config
from harness.config import BLOCK, KIB, MIB, call
from harness.nvme import LOOPBACK
from harness.paths import BUILD
from harness.volume import Volume
from model import Load, Model

SIZE = 64 * MIB
CONTROLLER = "nvme"
NAMESPACE = f"{CONTROLLER}n1"
ENABLE_FLUSH = call("bdev_nvme_set_options", enable_flush=True)
# The environment of a target that has the RPCs of probe.c.
PROBE = {"LD_PRELOAD": str(BUILD / "test" / "libprobe.so")}


class Stack(Volume):
    """A volume whose base is made by the calls in below. It seals only when asked to."""

    def __init__(self, folder, name="pac", **params):
        super().__init__(folder, SIZE, name, **{"seal_interval_ms": 0, **params})
        self.below = [config.aio_bdev(self.base, self.image)]

    def prerequisites(self):
        return [config.file_key(self.key_name, self.key), *self.below]

    def new_image(self, name):
        return config.sparse_file(self.image.with_name(f"{name}.img"), SIZE)


def aio(volume, sector=BLOCK, **options):
    path = str(volume.image)
    volume.below = [
        call("bdev_aio_create", name=volume.base, filename=path, block_size=sector, **options)
    ]


def uring(volume, sector=BLOCK):
    path = str(volume.image)
    volume.below = [call("bdev_uring_create", name=volume.base, filename=path, block_size=sector)]


def malloc(volume, sector=BLOCK, **options):
    shape = {"num_blocks": SIZE // sector, "block_size": sector}
    volume.below = [call("bdev_malloc_create", name=volume.base, **shape, **options)]


def lvol(volume, sector=BLOCK, cluster=64 * KIB):
    """Thin, with clusters so small that requests often cross them."""
    aio(volume, sector, fallocate=True)
    volume.below += [
        call(
            "bdev_lvol_create_lvstore", bdev_name=volume.base, lvs_name="store", cluster_sz=cluster
        ),
        call(
            "bdev_lvol_create", lvs_name="store", lvol_name="thin", size_in_mib=48,
            thin_provision=True,
        ),
    ]  # fmt: skip
    volume.params["base_bdev_name"] = "store/thin"


def raid(volume, level, sector=BLOCK):
    """Of the base so far, and a file. A strip of raid0 holds two blocks."""
    members = [volume.params["base_bdev_name"], "member"]
    strip = {"strip_size_kb": 8} if level == "raid0" else {}
    path = str(volume.new_image("member"))
    volume.below += [
        call("bdev_aio_create", name="member", filename=path, block_size=sector),
        call("bdev_raid_create", name="raid", raid_level=level, base_bdevs=members, **strip),
    ]
    volume.params["base_bdev_name"] = "raid"


def second_base(volume):
    """Returns the image that the metadata goes to."""
    name = volume.params["meta_bdev_name"] = f"{volume.name}_meta"
    path = volume.new_image(name)
    volume.below.append(config.aio_bdev(name, path))
    return path


def start_remote(start, volume, *calls, **options):
    """Another process gets the base so far. It sleeps when it can, to leave the CPUs to others."""
    return start(calls=[*volume.below, *calls], flags=["--interrupt-mode"], **options)


def nvme(volume, remote, bdev=None, flush=True, **options):
    """The remote target's bdev, over NVMe/TCP."""
    port, nqn = remote.export(bdev or volume.base)
    address = {"trtype": "tcp", "adrfam": "ipv4", "traddr": LOOPBACK, "trsvcid": str(port)}
    volume.below = [
        *([ENABLE_FLUSH] if flush else []),
        call("bdev_nvme_attach_controller", name=CONTROLLER, subnqn=nqn, **address, **options),
    ]
    volume.params["base_bdev_name"] = NAMESPACE


def restart_remote(start, remote, bdev, image, meanwhile=lambda: None, more=()):
    """Kill the remote target, and start another that exports the image as the same namespace.

    It makes the calls in more before it listens.
    """
    port, nqn = remote.export(bdev)
    (disk,) = remote.call("bdev_get_bdevs", name=bdev)
    successor = start(flags=["--interrupt-mode"])
    remote.kill()
    meanwhile()
    shape = {"block_size": disk["block_size"], "uuid": disk["uuid"]}
    address = {"trtype": "TCP", "traddr": LOOPBACK, "trsvcid": str(port)}
    successor.apply(
        call("bdev_aio_create", name=bdev, filename=str(image), **shape),
        call("nvmf_create_subsystem", nqn=nqn, allow_any_host=True),
        call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": bdev}),
        *more,
        call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address),
    )
    return successor


def passthru(volume):
    below = volume.params["base_bdev_name"]
    volume.below.append(call("bdev_passthru_create", name="through", base_bdev_name=below))
    volume.params["base_bdev_name"] = "through"


def partition(volume, index=0):
    """One half of the base so far."""
    below = volume.params["base_bdev_name"]
    volume.below.append(call("bdev_split_create", base_bdev=below, split_count=2))
    volume.params["base_bdev_name"] = f"{below}p{index}"


def assert_untroubled(volume):
    stats = volume.stats()
    assert (stats["state"], stats["last_error"]) == ("online", "")
    assert (stats["integrity_errors"], stats["io_errors"]) == (0, 0)
    assert stats["recent_violations"] == []


def exercise(volume):
    """Put a random load on an open, new volume, and check it before and after a reopen."""
    disk = volume.connect(queues=2)
    model = Model(1024, disk.block_size)
    Load(model, disk, seed=1).run(400)
    model.verify(disk)
    assert_untroubled(volume)
    volume.close()
    volume.open()
    model.verify(volume.connect())
    assert_untroubled(volume)
    return model
