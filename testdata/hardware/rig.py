"""What a check can call. Each check has its own queue and home, and no wait outlasts its time."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import signal
import site
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Dict, NamedTuple, TypeVar

from report import Report

HERE = Path(__file__).resolve().parent
TASK = (sys.executable, str(HERE / "task.py"))
MARK = "HARDWARE_CHECK"  # in the environment of all that a check starts, however far it detaches

JSON = Dict[str, Any]
T = TypeVar("T")


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def gpu_name(gpu: JSON) -> str:
    return str(gpu["index"]) + ("" if gpu["mig"] is None else f":{gpu['mig']}")


@dataclass
class Machine:
    """What the checks share."""

    work: Path
    binary: Path
    report: Report
    usable: list[str] | None = None  # the GPUs that a job can have, once that is known


class Program(NamedTuple):
    command: tuple[str, ...]
    process: subprocess.Popen[bytes]
    out: Path
    err: Path

    def said(self) -> list[str]:
        return tail(self.out) + tail(self.err)


def tail(path: Path) -> list[str]:
    return [line[:400] for line in path.read_text(errors="replace").splitlines()[-25:]]


class Rig:
    def __init__(self, machine: Machine, name: str, seconds: float) -> None:
        self.machine, self.dir = machine, machine.work / name
        self.deadline = time.monotonic() + seconds
        self.programs: list[Program] = []
        self.jobs: list[str] = []
        self.awaited = ""
        self.last_status: JSON = {"gpus": [], "jobs": [], "warnings": []}
        (self.dir / "bin").mkdir(parents=True)
        (self.dir / "bin/gpurun").symlink_to(machine.binary)
        self.env = {key: value for key, value in os.environ.items()
                    if not key.startswith(("GPURUN_", "CUDA_MPS_", "SLURM_", "XDG_"))
                    and not key.endswith("_ALLOC_CONF")}
        self.env.update({
            MARK: str(self.dir), "HOME": str(self.dir), "TMPDIR": str(self.dir),
            "GPURUN_DIR": str(self.dir / "pool"),
            "PATH": f"{self.dir}/bin:{os.environ.get('PATH', os.defpath)}",
            "PYTHONUSERBASE": site.getuserbase(),  # what pip put in the real home
        })

    def start(self, *command: str, **options: Any) -> Program:
        # Files and not pipes, which a process that never ends would keep open.
        out, err = (self.dir / f"{len(self.programs)}.{stream}" for stream in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            streams: JSON = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            process = subprocess.Popen(command, cwd=self.dir, env=self.env,
                                       start_new_session=True, **{**streams, **options})
        self.programs.append(Program(command, process, out, err))
        return self.programs[-1]

    def finish(self, program: Program) -> int:
        try:
            return program.process.wait(max(self.deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            awaited = self.awaited or describe(program)
            raise Failed(f"the time ran out waiting for {awaited}") from None

    def code(self, *command: str) -> int:
        return self.finish(self.start(*command))

    def run(self, *command: str) -> str:
        program = self.start(*command)
        code = self.finish(program)
        last_line = "".join(program.said()[-1:])
        require(code == 0, f"{describe(program)} exited with {code}: {last_line}")
        return program.out.read_text(errors="replace").strip()

    def until(self, what: str, look: Callable[[], T], job: str = "") -> T:
        """Wait for something true, but not beyond the end of the job that is to bring it."""
        self.awaited, next_look_at_job = what, time.monotonic() + 2
        while not (seen := look()):
            require(time.monotonic() < self.deadline, f"the time ran out waiting for {what}")
            if job and time.monotonic() > next_look_at_job:
                require(self.job(job) or look(), f"job {job} ended before {what}")
                next_look_at_job = time.monotonic() + 2
            time.sleep(0.2)
        self.awaited = ""
        return seen

    def exists(self, name: str) -> bool:
        return (self.dir / name).exists()

    def status(self) -> JSON:
        self.last_status = json.loads(self.run("gpurun", "--status", "--json"))
        self.programs.pop()  # it names strangers, so evidence takes only parts of it
        return self.last_status

    def gpu(self) -> JSON:
        return next(gpu for gpu in self.status()["gpus"] if gpu_name(gpu) == self.card)

    def until_gpu_is(self, state: str) -> None:
        self.until(f"the GPU to be {state}", lambda: bool(self.gpu()["state"] == state))

    def job(self, job: str) -> JSON:
        return next((found for found in self.status()["jobs"] if str(found["id"]) == job), {})

    def ended(self, job: str) -> JSON:
        program = self.start("gpurun", "-q", "--wait", job, "--json")
        self.finish(program)
        record: JSON = json.loads(program.out.read_text())["jobs"][0]
        self.programs.pop()
        return record

    def usable(self) -> list[str]:
        if self.machine.usable is None:
            self.machine.usable = []  # if the driver hangs, that costs one check its time
            free = [gpu for gpu in self.status()["gpus"] if gpu["state"] == "free"]
            for gpu in sorted(free, key=lambda gpu: gpu["mig"] is not None):
                if self.code("gpurun", "-q", "--no-wait", "-f", gpu_name(gpu), "true") == 0:
                    self.machine.usable.append(gpu_name(gpu))
        return self.machine.usable

    @property
    def card(self) -> str:
        if not self.usable():
            raise Skipped("no GPU can be had")
        return self.usable()[0]

    def on_card(self, *args: str) -> tuple[str, ...]:
        return ("gpurun", "-q", "-f", self.card, *args)

    def submit(self, gpurun: str, *args: str) -> str:
        self.jobs.append(self.run(gpurun, "-d", "--log", f"job-{len(self.jobs)}.log", *args))
        return self.jobs[-1]

    def log(self, job: str) -> str:
        """Only whole lines, since an unbuffered print writes a word at a time."""
        path = self.dir / f"job-{self.jobs.index(job)}.log"
        text = path.read_text(errors="replace") if path.exists() else ""
        return text[:text.rfind("\n") + 1]

    def hold(self, name: str, mib: int, *options: str) -> str:
        job = self.submit(*self.on_card(*options, *TASK, "hold", str(mib), name))
        self.until(f"{name}'s allocation", lambda: self.exists(name + ".ready"), job)
        return job

    def let_go(self, name: str, job: str) -> JSON:
        (self.dir / (name + ".end")).touch()
        record = self.ended(job)
        require(record["state"] == "succeeded", f"job {job} ended as {record['state']}")
        return record

    def evidence(self) -> list[str]:
        lines = []
        for program in self.programs[-12:]:
            lines += [f"$ {describe(program)} -> {program.process.poll()}", *program.said()]
        for log in sorted(self.dir.glob("job-*.log")):
            lines += [f"$ tail {log.name}", *tail(log)]
        for gpu in self.last_status["gpus"]:
            pids = [process["pid"] for process in gpu["processes"]]
            lines.append(f"GPU {gpu_name(gpu)}: {gpu['state']}, {gpu['memory_used_mib']} MiB, "
                         f"jobs {gpu['jobs']}, other pids {pids}; {gpu['reason']}")
        for job in self.last_status["jobs"]:
            lines.append(f"job {job['id']}: {job['state']}, pid {job['pid']}, "
                         f"{job['memory_used_mib']} MiB, {job['flags']}; {job['reason']}")
        return lines + [f"warning: {warning}" for warning in self.last_status["warnings"]]

    def clean_up(self) -> None:
        # Ask first: killing an MPS client in mid-kernel can hang the GPU.
        self.deadline = time.monotonic() + 5
        if self.jobs:
            with contextlib.suppress(Failed):
                for program in [self.start("gpurun", "--cancel", job) for job in self.jobs]:
                    self.finish(program)
                self.code("gpurun", "--wait")
        self.deadline = time.monotonic() + 5
        with contextlib.suppress(Failed):
            self.until("the last process to end", lambda: not self.kill_marked())
        for program in self.programs:
            program.process.poll()

    def kill_marked(self) -> bool:
        found, mark = False, f"{MARK}={self.dir}".encode()
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (process / "environ").read_bytes().split(b"\0"):
                    os.kill(int(process.name), signal.SIGKILL)
                    found = True
        return found


def describe(program: Program) -> str:
    return shlex.join(os.path.basename(word) if word.startswith("/") else word
                      for word in program.command)
