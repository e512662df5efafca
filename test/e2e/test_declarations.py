# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The target, the plugin, pacctl and docs/rpc.md agree with the tables of options and stats."""

import argparse
import json
import re
import subprocess

import pytest

import bdev_pac_rpc
import pacctl
from harness.config import MIB
from harness.paths import BUILD, SCRIPTS
from harness.volume import Code
from test_stats import run_exporter
from upkeep import refused
from variants import lodger, settings

REFERENCE = (SCRIPTS.parent / "docs" / "rpc.md").read_text()
NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"


@pytest.fixture(scope="module")
def tables():
    return json.loads(subprocess.check_output([BUILD / "test" / "declarations"]))


@pytest.fixture
def options(tables):
    return tables["options"]


@pytest.fixture
def blank(shared_target):
    with lodger(shared_target, 32 * MIB) as volume:
        yield volume


def having(options, flag):
    return {name for name, option in options.items() if option[flag]}


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def numbers(text):
    return [float(number.replace(",", "")) for number in re.findall(NUMBER, text)]


def section(title):
    """The text from the first heading with this word to the next heading of that level."""
    heading = re.search(rf"^(#+) .*{title}.*", REFERENCE, re.M | re.I)
    assert heading, f"docs/rpc.md has no heading with {title}"
    return re.split(rf"^#{{1,{len(heading[1])}}} ", REFERENCE[heading.end() :], flags=re.M)[0]


def rows(text, first_column):
    """Each name in the tables that begin with this column, and its cells by their column."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.M):
        head, _, *body = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in table.splitlines()
        )
        if re.match(first_column, head[0]):
            for cells in body:
                for name in quoted(cells[0]):
                    yield name, dict(zip(map(str.lower, head), cells, strict=True))


def states_default(text, default):
    """Whether the first value in the text is this one."""
    if isinstance(default, bool | str):
        return re.findall(r"[\w-]+", text)[:1] == [str(default).lower()]
    return numbers(text)[:1] == ([] if default is None else [default])


def states_range(text, option):
    found = numbers(text)
    return found and (found[0], max(found)) == (option["min"], option["max"])


def plugin_arguments(method):
    subparsers = argparse.ArgumentParser().add_subparsers()
    bdev_pac_rpc.spdk_rpc_plugin_initialize(subparsers)
    return {each.dest: each for each in subparsers.choices[method]._actions if each.dest != "help"}


def test_reference_has_every_option_with_its_default_and_range(options):
    documented = list(rows(section("bdev_pac_create"), "Parameter|Option"))
    assert {name for name, _ in documented} == options.keys()
    assert dict(rows(section("tuning"), "Parameter|Option")).keys() == having(options, "tunable")
    for name, row in documented:
        option = options[name]
        assert ("required" in row["default"].lower()) == option["required"], name
        assert states_default(row["default"], option["default"]), name
        if option["max"]:
            assert states_range(row["values"], option), name
        if option["words"]:
            assert set(quoted(row["values"])) == set(option["words"]), name


def test_reference_has_every_statistic(tables, blank):
    """The module adds its own fields to those of the tables, so a reply has to show them."""
    blank.format()
    stats, progress = blank.stats(), section("progress")
    for text, reply, table in [
        (section("bdev_pac_get_stats").replace(progress, ""), stats, tables["stats"]),
        (progress, stats["scrub"], tables["progress"]),
    ]:
        assert table.keys() - reply.keys() <= {"lease_left_ms"}
        assert dict(rows(text, "Field|Statistic")).keys() == reply.keys() | table.keys()


def test_reference_has_every_metric(blank):
    blank.format()
    text = run_exporter("-s", blank.target.socket, "--once").stdout
    exported = set(re.findall(r"^# TYPE (\w+)", text, re.M))
    # These need an etcd anchor, a violation and a running task.
    absent = {"pac_lease_left_seconds", "pac_last_violation_age_seconds", "pac_task_phase"}
    documented = set(re.findall(r"\bpac_\w*[a-z]\b", section("Prometheus")))
    documented = {name.removesuffix("_bucket") for name in documented}
    assert exported | absent == documented - {"pac_exporter", "pac_tgt", "pac_rpc"}


@pytest.mark.parametrize("method", ["bdev_pac_create", "bdev_pac_set_options"])
def test_plugin_has_every_option(options, method):
    arguments = plugin_arguments(method)
    taken = options.keys() if method == "bdev_pac_create" else {"name", *having(options, "tunable")}
    assert arguments.keys() == taken
    for name, argument in arguments.items():
        option = options[name]
        # The target supplies the defaults. The plugin's help may only repeat them.
        assert (argument.required, argument.default) == (option["required"], None), name
        for stated in re.findall(r"default: ([^)]*)", argument.help):
            assert states_default(stated, option["default"]), name
        for stated in re.findall(rf"{NUMBER}(?: to |, ).*\d", argument.help):
            assert states_range(stated, option), name
        if option["words"]:
            assert set(argument.metavar.split("|")) == set(option["words"]), name
        if option["unit"]:
            assert (argument.type, argument.metavar) == (int, option["unit"].upper()), name


def test_pacctl_help_gives_the_defaults(options):
    text = pacctl.run("format", "--help").stdout.decode().replace("-", "_")
    lines = dict(re.findall(r"^ +__(\w+) [A-Z]+ +(.*)", text, re.M))
    assert having(options, "in_header") <= lines.keys()
    for name in lines.keys() & options.keys():
        if (default := options[name]["default"]) is not None:
            shown = str(default).replace("-", "_")
            assert re.search(rf"\b{shown} \(default\)|\(default: {shown}\)", lines[name]), name


@pytest.mark.parametrize(
    "tree", [{}, {"tree": "dmt", "arity": 2, "leaves": "sha-256"}], ids=["default", "dmt"]
)
def test_volume_has_the_defaults_and_saves_what_is_marked(options, blank, tree):
    given = {name: blank.params[name] for name in having(options, "required")}
    blank.target.call("bdev_pac_create", format=True, **given, **tree)
    unused = {"meta_bdev_name", "update_cpumask"} | (set() if tree else having(options, "dmt_only"))
    shown = (having(options, "saved") | having(options, "in_header")) - unused
    expected = {name: options[name]["default"] for name in shown - {"uuid", "size_mib"}}
    # The volume works this one out, and a config leaves it to the volume.
    expected["cache_mib"] = 64

    assert {name: settings(blank)[name] for name in expected} == expected | given | tree

    calls = blank.target.call("framework_get_config", name="bdev")
    (saved,) = (call["params"] for call in calls if call["method"] == "bdev_pac_create")
    assert saved.keys() == having(options, "saved") - unused - {"cache_mib"} | {
        "uuid",
        "wait_for_base",
    }


def test_target_refuses_what_is_out_of_range(options, blank):
    for name in having(options, "max"):
        for value in (options[name]["min"] - 1, options[name]["max"] + 1):
            message = refused(Code.INVALID, blank.format, **{name: value})
            assert message.startswith(f"volume '{blank.name}': {name}")
