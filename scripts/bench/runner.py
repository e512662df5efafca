# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Running a session in one fio process."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config import GIB
from harness.fio import Fio, Options
from harness.paths import BUILD

from . import meter, schedule
from .gate import Gate
from .plan import BenchError, Sample, Session, Subject
from .rig import IDLE, Rig
from .schedule import Measured, Step

LEAST_FREE = 4 * GIB
PAUSE: Options = {"filename": IDLE, "rw": "read", "size": "4k"}


@dataclass(frozen=True)
class Method:
    seconds: float
    disk: Path
    pin: bool


class Runner:
    """When pinned, the last CPU has the plugin's thread, which does the volumes' updates, and the
    jobs have the others.

    With reactors, all threads keep to that many CPUs, and fio_reactor.c has a job do the updates.
    An NVMe/TCP target stands for another machine, and has the last CPU to itself. So on two CPUs
    there is one reactor, for either candidate.
    """

    def __init__(self, rig: Rig, pin: bool, reactors: int) -> None:
        self._rig = rig
        self._pin = pin
        cpus = sorted(os.sched_getaffinity(0))
        self._remote_cpu = cpus.pop() if rig.base == "nvme" and len(cpus) > 1 else cpus[-1]
        self._reactors = reactors = reactors or int(rig.base == "nvme" and len(cpus) == 1)
        self._job_cpus, self._update_cpu = cpus[: reactors or -1], cpus[-1]
        if pin and len(cpus) < (reactors or 2):
            raise BenchError("this needs a second CPU: use --no-pin")
        self._gate = Gate(rig.folder, rig)
        # Of the jobs that count.
        self._readings: list[tuple[str, Sample, meter.Reading, meter.Reading]] = []

    def run(self, steps: list[Step]) -> dict[str, str]:
        """Fill in the steps' samples, and return the kernels that the volumes used."""
        jobs = {"first": PAUSE, **{f"step{n}": self._job(step) for n, step in enumerate(steps)}}
        jobs = {name: {**job, **Gate.options(name)} for name, job in jobs.items()}
        jobs["last"] = PAUSE
        self._rig.check_memory()
        libraries = ["threads", "reactor"] if self._reactors else ["threads"]
        preload = [BUILD / "bench" / f"libfio_{name}.so" for name in libraries]
        with Fio(self._rig.folder, self._rig.calls, jobs, self._rig.memory_mib, preload) as fio:
            self._pause(fio, "first", self._settle)
            for number, step in enumerate(steps):
                self._follow(fio, f"step{number}", step)
            fio.wait()
        self._collect(fio.results())
        stats: dict[str, Any] = next(iter(fio.final_stats().values()), {})
        return {key: value for key, value in stats.items() if key.endswith("_kernel")}

    def _job(self, step: Step) -> Options:
        name = self._rig.add_top(step.bdev)
        if callable(step.work):
            return PAUSE
        cpus = {"cpus_allowed": ",".join(map(str, self._job_cpus))} if self._pin else {}
        if cpus and self._reactors:
            cpus["cpus_allowed_policy"] = "split"
        # An lvol has no flush, and fio stops if one fails. The volume seals each write anyway.
        flushes = {"fsync": 0, "end_fsync": 0} if step.bdev.top == "lvol" else {}
        return {"filename": name, **step.work, **flushes, **cpus}

    def _pause(self, fio: Fio, job: str, work: Callable[[Fio], None]) -> None:
        with self._gate.holding(fio, job, "prerun", 1):
            work(fio)
        with self._gate.holding(fio, job, "postrun", 1):
            pass

    def _settle(self, fio: Fio) -> None:
        self._rig.unlink_images()
        if not self._pin:
            return
        if self._rig.remote:
            os.sched_setaffinity(self._rig.remote.pid, [self._remote_cpu])
        if self._reactors:
            for thread in Path(f"/proc/{fio.pid}/task").iterdir():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), self._job_cpus)
            return
        update_thread = fio.call("bench_get_app_thread")["tid"]
        os.sched_setaffinity(update_thread, [self._update_cpu])

    def _follow(self, fio: Fio, job: str, step: Step) -> None:
        subject = Subject(fio, *self._rig.add(step.bdev), is_volume=step.bdev.kind == "pac")
        work, sample = step.work, {} if step.sample is None else step.sample
        if callable(work):
            self._pause(fio, job, lambda _: sample.update(work(subject)))
            return
        if self._rig.base == "aio" and shutil.disk_usage(self._rig.disk).free < LEAST_FREE:
            raise BenchError(f"{self._rig.disk.parent} has under 4 GiB free: use another --dir")
        volume = subject.name if subject.is_volume else None
        threads = int(work.get("numjobs", 1))
        with self._gate.holding(fio, job, "prerun", threads):
            fio.call("bench_end_finished_jobs")
            start = meter.read(fio, volume)
        with self._gate.holding(fio, job, "postrun", threads):
            end = meter.read(fio, volume)
        if step.sample is not None:
            self._readings.append((job, sample, start, end))

    def _collect(self, reports: dict[str, Any]) -> None:
        for job, sample, start, end in self._readings:
            if not (reports[job]["read"]["bw_bytes"] or reports[job]["write"]["bw_bytes"]):
                raise BenchError("a run was too short for any I/O to end: raise --seconds")
            # An action's figure is the better one, where both have it.
            sample.update(meter.sample(reports[job], start, end) | sample)


def measure(session: Session, method: Method) -> tuple[list[Measured], dict[str, str]]:
    """Returns the samples, and the kernels that the volumes used."""
    steps, measured = schedule.arrange(session, method.seconds)
    with Rig(session.base, method.disk) as rig:
        return measured, Runner(rig, method.pin, session.reactors).run(steps)
