# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The command line: scripts/rpc.py, and the plugin under SPDK's own rpc.py."""

import json
import os
import re
import subprocess
import sys

import pytest

import image
from harness.config import MIB, malloc_bdev
from harness.paths import SCRIPTS, stock_rpc
from harness.process import TIMEOUT
from harness.volume import Code
from upkeep import add_key, settings


@pytest.fixture(params=["ours", "stock"])
def rpc(request, target, folder):
    def run(*args, status=0, stdin=""):
        env = dict(os.environ)
        program = [SCRIPTS / "rpc.py"]
        if request.param == "stock":
            script, packages = stock_rpc()
            program = [sys.executable, script, "--plugin", "bdev_pac_rpc"]
            env["PYTHONPATH"] = f"{SCRIPTS}:{packages}"
        done = subprocess.run(
            [*program, "-s", target.socket, *args],
            cwd=folder,
            env=env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def test_life_of_a_volume(rpc, volume):
    name = 'my "first" volume'
    create = ["bdev_pac_create", "-b", volume.base, "-p", name, "--key-name", volume.key_name]
    create += ["--anchor", f"file:{volume.anchor}"]

    refusal = rpc(*create, status=1)
    assert f'"code": {Code.ANCHOR_MISSING.value}' in refusal
    assert rpc(*create, "--format") == f"{name}\n"
    seal = json.loads(rpc("bdev_pac_seal", name))
    stats = json.loads(rpc("bdev_pac_get_stats", name))
    assert (stats["state"], stats["seal_counter"]) == ("online", seal["seal_counter"])
    assert [each["name"] for each in json.loads(rpc("bdev_pac_get_stats"))] == [name]
    assert rpc("bdev_pac_delete", name) == ""
    assert json.loads(rpc(stdin="bdev_pac_get_stats\n")) == []
    assert rpc(*create) == f"{name}\n"


def test_every_flag_reaches_the_target(rpc, volume, target):
    rpc("bdev_malloc_create", "-b", "meta", "32", "4096")
    target.apply(malloc_bdev("data", 32 * MIB))
    saved_flags = {
        "base_bdev_name": "data",
        "name": volume.name,
        "key_name": volume.key_name,
        "anchor": f"file:{volume.anchor}",
        "meta_bdev_name": "meta",
        "assume_durable": True,
        "write_mode": "write_back",
        "seal_mode": "root",
        "seal_interval_ms": 0,
        "anchor_timeout_ms": 61234,
        "lease_ms": 4321,
        "cache_mib": 3,
        "queue_size": 4096,
        "high_watermark": 80,
        "low_watermark": 0,
        "update_rate": 77,
        "update_mode": "sync",
        "auto_compact": False,
        "splay_window": False,
        "splay_probability": 0.25,
    }
    flags = saved_flags | {
        "format": True,
        "force": True,
        "size_mib": 5,
        "uuid": "0f0e0d0c-0b0a-4908-8706-050403020100",
        "spare_percent": 20,
        "block_size": 4096,
        "cipher": "aes-128-gcm",
        "tree": "dmt",
        "arity": 2,
        "leaves": "aes-gcm",
        "wait_for_base": True,
        "other_key_name": "spare",
        "update_cpumask": "0x1",
        "discard_passdown": True,
        "base_fenced": True,
        "clients_restarted": True,
    }
    documented = set(re.findall(r"--([a-z-]+)", rpc("bdev_pac_create", "--help"))) - {"help"}
    # These two would answer before the volume is open, and the others exclude a format.
    tried_elsewhere = {"in-background", "offline"}
    tried_elsewhere |= {"read-only", "clone-of", "origin-key-name", "revert-to"}
    assert documented == {flag.replace("_", "-") for flag in flags} | tried_elsewhere

    args = []
    for flag, value in flags.items():
        args += [f"--{flag.replace('_', '-')}", *([] if value is True else [str(value)])]
    rpc("bdev_pac_create", *args)

    (bdev,) = target.call("bdev_get_bdevs", name=volume.name)
    assert (bdev["uuid"], bdev["num_blocks"]) == (flags["uuid"], 5 * 256)
    saved = target.call("framework_get_config", name="bdev")
    (params,) = (call["params"] for call in saved if call["method"] == "bdev_pac_create")
    assert {flag: params[flag] for flag in saved_flags} == saved_flags


def test_every_flag_of_set_options_reaches_the_volume_and_is_saved(rpc, volume):
    volume.format(tree="dmt")
    flags = {
        "cache_mib": 3,
        "queue_size": 4096,
        "high_watermark": 80,
        "low_watermark": 0,
        "update_rate": 0,
        "seal_interval_ms": 77,
        "auto_compact": False,
        "splay_window": False,
        "splay_probability": 0.3,
    }
    documented = set(re.findall(r"--([a-z-]+)", rpc("bdev_pac_set_options", "--help"))) - {"help"}
    assert documented == {flag.replace("_", "-") for flag in flags}

    args = [f"--{flag.replace('_', '-')}={json.dumps(value)}" for flag, value in flags.items()]
    assert rpc("bdev_pac_set_options", volume.name, *args) == ""
    refusal = rpc("bdev_pac_set_options", volume.name, "--splay-probability=2", status=1)
    assert "splay_probability is 2" in refusal

    subsystems = json.loads(rpc("save_config"))["subsystems"]
    (saved,) = (each["config"] for each in subsystems if each["subsystem"] == "bdev")
    (params,) = (call["params"] for call in saved if call["method"] == "bdev_pac_create")
    assert {flag: params[flag] for flag in flags} == flags


def test_every_flag_of_the_upkeep_calls_reaches_the_volume(rpc, volume):
    volume.format(size_mib=8)
    add_key(volume, "new")
    calls = [
        "bdev_pac_grow pac --size-mib 9",
        "bdev_pac_scrub_start pac --compact --rate-mib 1",
        "bdev_pac_scrub_stop pac",
        "bdev_pac_retry pac --base-fenced --clients-restarted",
        "bdev_pac_rekey pac --key-name new --no-reencrypt",
    ]
    rpc(stdin="\n".join(calls))
    assert image.key_number(volume.image) == 0
    for number, args in enumerate([[volume.key_name], ["new"], ["new", "--reencrypt"]], 1):
        rpc("bdev_pac_rekey", "pac", "--key-name", *args)
        assert volume.await_task("reencrypt")["state"] == "finished"
        assert image.key_number(volume.image) == number
    assert (volume.stats()["size_mib"], settings(volume)["key_name"]) == (9, "new")
    assert volume.stats()["scrub"]["state"] in ("stopped", "finished")
    assert rpc("bdev_pac_destroy", "pac", "--uuid", volume.stats()["uuid"]) == ""
    assert not volume.anchor.exists()
