# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A bad option, or a combination that makes no sense, is refused by name and changes nothing."""

import pytest

from harness.config import MIB
from harness.jsonrpc import RpcError
from harness.volume import Code
from model import content
from refusal import assert_refused
from variants import lodger, settings

DATA = content(0, 1, 8)
SPLAY_OPTIONS = [{"splay_window": True}, {"splay_window": False}, {"splay_probability": 0.01}]
BAD_TUNING = {
    "cache_mib": [0, -1, 1_048_577, 1 << 32, 1.5, "64", None],
    "queue_size": [0, 63, 1_048_577, True],
    "high_watermark": [0, 101, 0.75],
    "low_watermark": [-1, 100, 0.5],
    "update_rate": [-1, 1_000_000_001, "fast"],
    "seal_interval_ms": [-1, 86_400_001, "5s"],
    "splay_window": [0, "false", None],
    "splay_probability": [-0.01, 1.01, 1e300, "0.5", True, [0.5]],
    "no_such_parameter": [1],
}
CREATE_ONLY = {
    "tree": "dmt",
    "arity": 2,
    "leaves": "sha-256",
    "cipher": "none",
    "update_mode": "sync",
    "write_mode": "write_back",
    "seal_mode": "root",
    "update_cpumask": "0x1",
    "anchor_timeout_ms": 1000,
    "read_only": True,
    "size_mib": 8,
    "format": True,
}


@pytest.fixture
def blank(shared_target):
    with lodger(shared_target, 32 * MIB, update_rate=0) as volume:
        yield volume


def format_and_write(volume, **params):
    volume.format(**params)
    volume.connect().write(0, DATA)


def assert_not_set(volume, *words, **options):
    """Good values go with the bad, and must not be applied either."""
    before = settings(volume)
    good = {"cache_mib": 2, "queue_size": 128, "update_rate": 1_000_000, "seal_interval_ms": 1}
    with pytest.raises(RpcError) as refusal:
        volume.target.call("bdev_pac_set_options", name=volume.name, **good | options)
    assert refusal.value.code == Code.INVALID, refusal.value.message
    for word in words:
        assert word in refusal.value.message
    assert settings(volume) == before
    stats = volume.stats()
    assert (stats["queue_depth"], stats["unsealed_blocks"]) == (8, 8)


def assert_tunable(volume):
    volume.target.call("bdev_pac_set_options", name=volume.name, cache_mib=3)
    assert settings(volume)["cache_mib"] == 3
    assert volume.connect().read(0, 8) == DATA


def test_set_a_bad_value(blank):
    format_and_write(blank, tree="dmt")
    for parameter, values in BAD_TUNING.items():
        for value in values:
            assert_not_set(blank, parameter, **{parameter: value})
    assert_tunable(blank)


def test_set_watermarks_that_cross(blank):
    format_and_write(blank, low_watermark=40, high_watermark=60)
    for crossed in (
        {"low_watermark": 60},
        {"high_watermark": 40},
        {"low_watermark": 50, "high_watermark": 45},
    ):
        assert_not_set(blank, "low_watermark", "high_watermark", **crossed)
    assert_tunable(blank)


def test_set_what_only_create_takes(blank):
    format_and_write(blank)
    for parameter, value in CREATE_ONLY.items():
        assert_not_set(blank, parameter, "bdev_pac_create", **{parameter: value})
    assert_tunable(blank)


def test_set_splay_options_of_a_balanced_tree(blank):
    format_and_write(blank, tree="balanced")
    for option in SPLAY_OPTIONS:
        assert_not_set(blank, *option, "dmt", **option)
    assert_tunable(blank)


def test_set_options_of_no_volume(blank):
    for params, code, word in (
        ({"name": "absent"}, Code.NO_DEVICE, "absent"),
        ({"name": blank.base}, Code.NO_DEVICE, blank.base),
        ({}, Code.INVALID, "name"),
    ):
        with pytest.raises(RpcError) as refusal:
            blank.target.call("bdev_pac_set_options", cache_mib=2, **params)
        assert refusal.value.code == code
        assert word in refusal.value.message


def test_format_a_tree_that_makes_no_sense(blank):
    def assert_not_formatted(*words, **params):
        assert_refused(blank, Code.INVALID, *words, format=True, **params)

    for arity in (3, 96, 256):
        assert_not_formatted("arity", tree="balanced", arity=arity)
    for arity in (4, 128):
        assert_not_formatted("arity", "dmt", tree="dmt", arity=arity)
    for option in SPLAY_OPTIONS:
        assert_not_formatted(*option, "dmt", tree="balanced", **option)
    for parameter in ("splay_window", "splay_probability"):
        for value in BAD_TUNING[parameter]:
            assert_not_formatted(parameter, tree="dmt", **{parameter: value})
    format_and_write(blank, tree="dmt")
    assert_tunable(blank)


@pytest.mark.parametrize(
    ("formatted", "contradictions"),
    [
        pytest.param(
            {"tree": "balanced", "arity": 2, "cipher": "aes-128-gcm"},
            [{"tree": "dmt"}, {"arity": 128}, {"cipher": "none"}, *SPLAY_OPTIONS],
            id="balanced",
        ),
        pytest.param(
            {"tree": "dmt", "cipher": "none"},
            [{"tree": "balanced"}, {"arity": 4}, {"leaves": "aes-gcm"}, {"cipher": "aes-256-gcm"}],
            id="dmt",
        ),
    ],
)
def test_open_as_another_kind_of_volume(blank, formatted, contradictions):
    format_and_write(blank, **formatted)
    blank.close()
    for option in contradictions:
        assert_refused(blank, Code.INVALID, *option, **option)
    blank.open(**formatted)
    assert_tunable(blank)
