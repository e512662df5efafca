# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The parts of docs/deploy.md that need no guest."""

import base64
import random
import re
import zlib
from pathlib import Path

import pytest

import image
from deployment import PAGE, STEPS, Deployment
from harness import config
from harness.config import BLOCK, MIB
from harness.jsonrpc import RpcError
from harness.nvme import LOOPBACK, Disk


@pytest.fixture
def deployment(folder):
    with Deployment(folder) as deployment:
        yield deployment
        print(deployment.target.log())
        if not deployment.target.stopped:
            deployment.target.terminate()


def test_page_sets_what_the_tests_set(folder):
    assert PAGE.read_text().count("```") == 2 * len(STEPS), "a block has no step's name"
    on_page = set(re.findall(r"\b([A-Z_]+)=", STEPS["settings"]))
    assert on_page == {*Deployment(folder).settings, "DISK", "PORT", "VM"}


def foreign_psk():
    """Well formed, in NVMe's interchange format."""
    secret = random.Random(1).randbytes(32)
    checked = secret + zlib.crc32(secret).to_bytes(4, "little")
    return b"NVMeTLSkey-1:01:" + base64.b64encode(checked) + b":"


def connect_with_tls(deployment, client):
    deployment.run("tls-connect", RUN=client.socket.parent)
    return client.connect("Remote0n1")


def test_tls_round_trip(deployment, start):
    deployment.run("nvme-subsystem", "tls-listen")
    data = random.Random(2).randbytes(MIB)
    pieces = {at // BLOCK: data[at : at + 16 * BLOCK] for at in range(0, MIB, 16 * BLOCK)}
    client = start()
    with connect_with_tls(deployment, client) as disk:
        disk.run(*(disk.write_command(block, piece) for block, piece in pieces.items()))
        assert deployment.stats()["unsealed_blocks"] >= MIB // BLOCK
        disk.flush()
        assert deployment.stats()["unsealed_blocks"] == 0
    client.terminate()

    deployment.target.kill()
    deployment.restart_target()
    with connect_with_tls(deployment, start()) as disk:
        assert {block: disk.read(block, 16) for block in pieces} == pieces


def test_tls_refuses_a_client_without_the_psk(deployment, start, folder):
    deployment.run("nvme-subsystem", "tls-listen")
    settings = deployment.settings
    keys = {
        "right": settings["STATE"] / "guest0.psk",
        "wrong": config.write_key(folder / "wrong.psk", foreign_psk()),
    }
    client = start(calls=[config.file_key(name, path) for name, path in keys.items()])

    def attach(**params):
        address = {"trtype": "TCP", "adrfam": "IPv4", "traddr": LOOPBACK}
        names = {"subnqn": settings["NQN"], "hostnqn": settings["HOST_NQN"]}
        params = {"name": "Remote", "trsvcid": str(settings["PORT"]), **address, **names, **params}
        return client.call("bdev_nvme_attach_controller", **params)

    def assert_needs_the_psk():
        for params in ({}, {"psk": "wrong"}):
            with pytest.raises(RpcError, match="Input/output error"):
                attach(**params)
        assert attach(psk="right") == ["Remoten1"]
        client.call("bdev_nvme_detach_controller", name="Remote")

    assert_needs_the_psk()
    # A saved config must not bring the listener back in the clear.
    deployment.target.terminate()
    deployment.restart_target()
    assert_needs_the_psk()


def test_restart_exports_nothing_if_the_volume_is_refused(deployment):
    deployment.run("vhost-export")
    deployment.target.terminate()
    config.write_key(deployment.settings["STATE"] / "pac0.key", random.Random(3).randbytes(32))
    deployment.restart_target()
    assert "wrong key" in deployment.stats()["last_error"]
    assert not (deployment.settings["RUN"] / "pac0.vhost").exists()


def dma_memory_holds(process, needle):
    """Without hugepages, this mapping is what SPDK would open to a PCIe device."""
    maps = Path(f"/proc/{process.pid}/maps").read_text()
    first, last = re.search(r"^(\w+)-(\w+) .*memfd:nohuge", maps, re.MULTILINE).groups()
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        memory.seek(int(first, 16))
        pieces = range(int(first, 16), int(last, 16), MIB)
        return any(needle in memory.read(MIB) for _ in pieces)


@pytest.mark.parametrize("driven_by", ["process", "kernel"])
def test_a_controller_that_is_not_trusted(folder, driven_by):
    plaintext = b"what the controller must not see"
    data = plaintext * (16 * BLOCK // len(plaintext))
    with Deployment(folder, driven_by=driven_by) as deployment:
        settings = deployment.settings
        deployment.run("nvme-subsystem", "nvme-listen")
        deployment.call("nvmf_subsystem_allow_any_host", nqn=settings["NQN"], allow_any_host=True)
        with Disk(settings["PORT"], settings["NQN"]) as disk:
            disk.write(0, data, fua=True)
            assert disk.read(0, 16) == data
        if driven_by == "process":
            assert dma_memory_holds(deployment.target, plaintext)
            assert not dma_memory_holds(deployment.driver, plaintext)
        assert not any(plaintext in block for block in image.snapshot(deployment.image).values())

        deployment.target.kill()
        deployment.restart_target()
        with Disk(settings["PORT"], settings["NQN"]) as disk:
            assert disk.read(0, 16) == data
        deployment.target.terminate()
