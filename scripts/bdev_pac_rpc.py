# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The bdev_pac commands, as a plugin for SPDK's rpc.py.

With this file's folder on PYTHONPATH: rpc.py --plugin bdev_pac_rpc bdev_pac_create --help

The target checks every value and supplies every default, so that the two cannot disagree.
"""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Sequence
from typing import Any

CREATE_EXAMPLE = """\
example:
  rpc.py keyring_file_add_key k0 /etc/pac/k0.key
  rpc.py bdev_pac_create -b Nvme0n1 -p Pac0 --key-name k0 \\
      --anchor file:/var/lib/pac/pac0 --format

Leave out --format to open the volume again."""

REKEY_EXAMPLE = """\
example:
  rpc.py keyring_file_add_key k1 /etc/pac/k1.key
  rpc.py bdev_pac_rekey Pac0 --key-name k1

Keep the old key until this has succeeded. It is revoked once
bdev_pac_get_stats shows that the re-encryption has finished."""

ADD_KEY_EXAMPLE = """\
examples:
  rpc.py keyring_pac_add_key k0 --credential pac0
  rpc.py keyring_pac_add_key k0 --kernel-key pac:pac0
  rpc.py keyring_pac_add_key k0 --command /usr/local/bin/fetch-key --volume pac0"""

FREEZE_EXAMPLE = """\
example:
  rpc.py bdev_pac_freeze Pac0 --snapshot-anchor file:/var/lib/pac/pac0.monday
  rpc.py bdev_lvol_snapshot lvs/pac0 pac0.monday
  rpc.py bdev_pac_thaw Pac0

The copy is good only if the thaw succeeds."""

GROW_EXAMPLE = """\
example:
  rpc.py bdev_aio_rescan Disk0
  rpc.py bdev_pac_grow Pac0"""


class Method:
    """A command that calls the RPC of the same name with the arguments that were given."""

    def __init__(
        self,
        subparsers: argparse._SubParsersAction[argparse.ArgumentParser],
        name: str,
        summary: str,
        epilog: str | None = None,
    ) -> None:
        parser = subparsers.add_parser(
            name,
            prog=f"rpc.py {name}",
            help=summary,
            description=summary,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.set_defaults(func=self._call)
        self._name = name
        self._parser = parser
        self._group: argparse._ActionsContainer = parser
        self._params: list[str] = []

    def section(self, title: str) -> None:
        """Put the arguments that follow under a heading in --help."""
        self._group = self._parser.add_argument_group(title)

    def add(self, *flags: str, **how: Any) -> None:
        self._params.append(self._group.add_argument(*flags, **how).dest)

    def switch(self, flag: str, text: str) -> None:
        self.add(flag, action="store_const", const=True, help=text)

    def number(self, flag: str, unit: str, text: str) -> None:
        self.add(flag, type=int, metavar=unit, help=text)

    def choice(self, flag: str, choices: Sequence[str], text: str) -> None:
        self.add(flag, metavar="|".join(choices), help=text)

    def _call(self, args: argparse.Namespace) -> None:
        given = {name: value for name in self._params if (value := getattr(args, name)) is not None}
        result = args.client.call(self._name, given)
        # Like SPDK's own commands, print a name bare, and nothing for a plain success.
        if isinstance(result, str):
            print(result)
        elif isinstance(result, dict | list):
            print(json.dumps(result, indent=2))


def add_create_arguments(create: Method) -> None:
    create.section("required")
    create.add("-b", "--base-bdev-name", required=True, metavar="BDEV", help="the untrusted bdev")
    create.add("-p", "--name", required=True, help="the name of the new bdev")
    create.add("--key-name", required=True, metavar="KEY", help="a 256-bit key in SPDK's keyring")
    create.add(
        "--anchor",
        required=True,
        metavar="URI",
        help="the trusted store for seals: file:PATH, tpm2:INDEX?tcti=TCTI, etcd://HOST:PORT/KEY, "
        "or memory: for a scratch volume",
    )

    create.section("opening")
    create.add("--other-key-name", metavar="KEY", help="a key to try if the first does not open it")
    create.switch("--in-background", "return now, and keep the volume listed if it is refused")
    create.switch("--offline", "only list the volume; bdev_pac_retry opens it")

    create.section("making a new volume")
    create.switch("--format", "make a new, empty volume; without it, an existing one is opened")
    create.switch("--force", "format even if the base is not blank")
    create.number("--size-mib", "MIB", "the exact size that clients see (default: all that fits)")
    create.add("--uuid", help="the volume's identity (default: random)")
    create.number("--spare-percent", "PERCENT", "room on the base beyond the size (default: 5)")
    create.number("--block-size", "BYTES", "the block size that clients see (default: 4096)")
    create.choice("--cipher", ["aes-256-gcm", "aes-128-gcm", "none"], "none hides nothing")
    create.choice("--tree", ["balanced", "dmt"], "the shape of the hash tree")
    create.number("--arity", "N", "the children of a balanced tree's node: 2, 4, ... 128")
    create.choice(
        "--leaves",
        ["aes-gcm", "sha-256"],
        "what protects the leaves; only the default tree and arity get aes-gcm unasked",
    )

    create.section("on a writable copy of a snapshot")
    create.add(
        "--clone-of", metavar="URI", help="make a new volume of the snapshot with this anchor"
    )
    create.add("--origin-key-name", metavar="KEY", help="the key that opens that snapshot")
    create.add(
        "--revert-to", metavar="URI", help="return the volume to the snapshot with this anchor"
    )

    create.section("bases")
    create.add("--meta-bdev-name", metavar="BDEV", help="a second bdev for everything but data")
    create.switch("--wait-for-base", "if a base is absent, return now and open when it appears")
    create.switch("--assume-durable", "state that a completed base write survives a power loss")
    create.switch("--read-only", "write nothing, to the base or the anchor; a snapshot needs this")
    create.switch("--discard-passdown", "unmap discarded blocks on the base")

    add_statements(create)

    create.section("durability")
    create.choice(
        "--write-mode",
        ["write_back", "journaled", "write_through"],
        "a write completes once its data is written, its journal record too (the default), "
        "or once it is sealed",
    )
    create.choice(
        "--seal-mode",
        ["journal", "root"],
        "a flush seals the journal (the default), or applies the queue and seals the tree's root",
    )
    create.number("--anchor-timeout-ms", "MS", "how long a flush waits for the anchor")
    create.number("--lease-ms", "MS", "how long a network anchor's owner may go unconfirmed")

    create.section("updating the tree")
    create.add(
        "--update-cpumask",
        metavar="MASK",
        help="where the update thread runs (default: the least used other core)",
    )
    create.choice("--update-mode", ["async", "sync"], "sync updates the root within each write")
    add_tuning_arguments(create)


def add_statements(method: Method) -> None:
    method.section("after an owner that did not close the volume")
    method.switch("--base-fenced", "state that the last owner can no longer write to the base")
    method.switch("--clients-restarted", "state that no client has outlived the last owner")


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError("must be true or false")
    return text.lower() == "true"


def fraction(text: str) -> float:
    """JSON has no way to carry nan or inf to the target."""
    if not math.isfinite(value := float(text)):
        raise argparse.ArgumentTypeError("must be a number from 0 to 1")
    return value


def add_tuning_arguments(method: Method) -> None:
    method.section("tuning")
    method.number("--cache-mib", "MIB", "memory for verified tree pages, and for hints")
    method.number("--queue-size", "ENTRIES", "updates that may wait for the tree")
    method.number("--high-watermark", "PERCENT", "writers wait when the queue is this full")
    method.number("--low-watermark", "PERCENT", "and go on when it has fallen to this")
    method.number("--update-rate", "ENTRIES", "tree updates a second, below the low watermark")
    method.number("--seal-interval-ms", "MS", "seal after this long with no flush; 0 for never")
    method.add(
        "--auto-compact",
        type=boolean,
        metavar="true|false",
        help="whether idle time makes scattered ranges contiguous",
    )
    method.add("--splay-window", type=boolean, metavar="true|false", help="whether a DMT adapts")
    method.add(
        "--splay-probability",
        type=fraction,
        metavar="FRACTION",
        help="the share of accesses that a DMT samples",
    )


def add_upkeep_methods(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    rekey = Method(subparsers, "bdev_pac_rekey", "Change the key of a volume", REKEY_EXAMPLE)
    rekey.add("name", help="the volume")
    rekey.add("--key-name", required=True, metavar="KEY", help="the new key, in SPDK's keyring")
    rekey.add(
        "--reencrypt",
        action=argparse.BooleanOptionalAction,
        help="whether to move all data to a fresh volume key, in the background; without that, "
        "the old key is not revoked (default: yes, unless the call is a repeat)",
    )

    grow = Method(subparsers, "bdev_pac_grow", "Extend a volume over its bases", GROW_EXAMPLE)
    grow.add("name", help="the volume")
    grow.number("--size-mib", "MIB", "the new size that clients see (default: all that fits)")

    start = Method(
        subparsers,
        "bdev_pac_scrub_start",
        "Verify a volume in the background; bdev_pac_get_stats shows the progress",
    )
    start.add("name", help="the volume")
    start.switch("--compact", "also rewrite scattered ranges, so that they are contiguous")
    start.number("--rate-mib", "MIB", "MiB a second (default: no limit, but 128 during other I/O)")

    stop = Method(subparsers, "bdev_pac_scrub_stop", "Stop a scrub; print what it has found")
    stop.add("name", help="the volume")


def add_snapshot_methods(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    freeze = Method(
        subparsers,
        "bdev_pac_freeze",
        "Seal a volume, put that state in a new anchor, and hold the base still for a copy",
        FREEZE_EXAMPLE,
    )
    freeze.add("name", help="the volume")
    freeze.add("--snapshot-anchor", required=True, metavar="URI", help="the new anchor")
    freeze.number("--timeout-ms", "MS", "thaw after this long, unasked (default: 10000)")

    thaw = Method(subparsers, "bdev_pac_thaw", "End a freeze; fail if it had ended early")
    thaw.add("name", help="the volume")
    thaw.add("--snapshot-anchor", metavar="URI", help="end only the freeze that made this anchor")


def add_slot_methods(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    add = Method(subparsers, "bdev_pac_add_key", "Let a further key open a volume")
    add.add("name", help="the volume")
    add.add("--key-name", required=True, metavar="KEY", help="the new key, in SPDK's keyring")

    remove = Method(subparsers, "bdev_pac_remove_key", "Revoke a key, and re-encrypt the volume")
    remove.add("name", help="the volume")
    remove.add("--key-name", metavar="KEY", help="the key, in SPDK's keyring")
    remove.add("--key-id", metavar="ID", help="or its id, which bdev_pac_get_keys shows")

    keys = Method(subparsers, "bdev_pac_get_keys", "List the keys that open a volume")
    keys.add("name", help="the volume")


def add_stack_methods(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    examine = Method(
        subparsers,
        "bdev_pac_examine",
        "Let one module look for its metadata on a bdev, now or when it appears",
    )
    examine.add("name", help="the bdev")
    examine.choice("--module", ["lvol", "raid", "gpt"], "what to look for (default: lvol)")
    examine.add("--lvs-name", help="bar a store on an untrusted disk unless it has this name")

    reserve = Method(
        subparsers,
        "bdev_pac_reserve_name",
        "Keep a name from the bdevs that an untrusted disk describes",
    )
    reserve.add("name", help="a name, alias or uuid")

    barrier = Method(
        subparsers,
        "bdev_pac_barrier_create",
        "Make a bdev that carries an lvol's flushes to the volume under its store",
    )
    barrier.add("-b", "--base-bdev-name", required=True, metavar="BDEV", help="the lvol")
    barrier.add("-p", "--name", required=True, help="the name of the new bdev")

    unbar = Method(subparsers, "bdev_pac_barrier_delete", "Remove a barrier; its lvol stays")
    unbar.add("name", help="the barrier")


def add_keyring_methods(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    add = Method(subparsers, "keyring_pac_add_key", "Add a key to SPDK's keyring", ADD_KEY_EXAMPLE)
    add.add("name", help="the key's name in SPDK's keyring")
    add.section("the source, of which there is one")
    add.add("--path", metavar="FILE", help="a key file, by its absolute path")
    add.add("--credential", metavar="NAME", help="a systemd credential of the target's unit")
    add.add("--kernel-key", metavar="DESCRIPTION", help="a user key in the kernel's keyring")
    add.add(
        "--command",
        nargs=argparse.REMAINDER,
        help="a program that prints the key, and its arguments; it takes the rest of the line",
    )
    add.section("for a command")
    add.number("--timeout-ms", "MS", "kill it after this long (default: 10000)")
    add.number(
        "--check-interval-s",
        "SECONDS",
        "how often to check that it still gives the key; 0 for never (default: 3600)",
    )

    remove = Method(subparsers, "keyring_pac_remove_key", "Remove a key from SPDK's keyring")
    remove.add("name", help="the key")


def spdk_rpc_plugin_initialize(
    subparsers: argparse._SubParsersAction[argparse.ArgumentParser],
) -> None:
    add_create_arguments(
        Method(
            subparsers,
            "bdev_pac_create",
            "Open or format an encrypted, tamper-evident volume on a bdev",
            CREATE_EXAMPLE,
        )
    )

    delete = Method(subparsers, "bdev_pac_delete", "Seal and close a volume; its data stays")
    delete.add("name", help="the volume")

    offline = Method(
        subparsers,
        "bdev_pac_offline",
        "Close a volume, but keep its settings and exports for bdev_pac_retry",
    )
    offline.add("name", help="the volume")

    destroy = Method(
        subparsers,
        "bdev_pac_destroy",
        "Close a volume, wipe its headers and remove its anchor's record; its data is lost",
    )
    destroy.add("name", help="the volume")
    destroy.add("--uuid", required=True, help="its uuid, so that no other volume is destroyed")

    retry = Method(
        subparsers,
        "bdev_pac_retry",
        "Open a refused, offline or failed volume with its exports, or let in kept-out clients",
    )
    retry.add("name", help="the volume")
    retry.add("--key-name", metavar="KEY", help="open it with this key, from now on")
    retry.add("--anchor", metavar="URI", help="open it with this anchor, from now on")
    add_statements(retry)
    Method(subparsers, "bdev_pac_get_waiting", "List the config's entries that wait, and say why")

    seal = Method(subparsers, "bdev_pac_seal", "Seal a volume now; print the counter and the root")
    seal.add("name", help="the volume")

    reconfig = Method(subparsers, "bdev_pac_set_options", "Change a volume's tuning while I/O runs")
    reconfig.add("name", help="the volume")
    add_tuning_arguments(reconfig)

    stats = Method(subparsers, "bdev_pac_get_stats", "Print a volume's state and counters")
    stats.add("name", nargs="?", help="the volume (default: a list of all)")
    Method(subparsers, "bdev_pac_describe_stats", "Say what each number in the stats means")

    add_upkeep_methods(subparsers)
    add_snapshot_methods(subparsers)
    add_slot_methods(subparsers)
    add_stack_methods(subparsers)
    add_keyring_methods(subparsers)
