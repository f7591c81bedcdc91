"""GPUs for a process that is running already.

The claim is an ordinary foreground job. Its task reports its environment, and
then waits for a line, or for the end, of an input that only this process holds.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import select
import subprocess
import sys
import threading
from typing import Iterator

from ._binary import Binary, Error, flags, refusal, refuse, relay
from ._inside import warn
from ._jobs import Job
from ._lifeline import Lifeline, guard
from ._stopping import forget_stop_file

_TASK = r'env -0 && printf "\0" && read -r code && exit "$code"'

# Any other flag would start the task twice, or elsewhere, or act on it and not on us.
_OPTIONS = {"num", "prefer", "force", "exclude", "model", "mem", "mps", "cpus", "ram", "name",
            "time", "priority", "max_wait", "no_wait", "after", "after_any", "notify", "quiet"}

_ADDED = "_GPURUN_ADDED"  # lists what gpurun has set under other programs' names

_held: Claim | None = None
_acquiring = threading.Lock()


class Claim:
    """What acquire() returns. gpus are the cards' indices; CUDA counts them from 0."""

    def __init__(self, lifeline: Lifeline, binary: Binary, task_env: dict[str, str]) -> None:
        self.job = Job(int(task_env["GPURUN_JOB_ID"]), _binary=binary)
        self.gpus: list[int] = self.job.status()["gpus"]
        self._lifeline, self._pid = lifeline, os.getpid()
        self._lock, self._released = threading.RLock(), False
        variables: dict[str, str | None] = {name: value for name, value in task_env.items()
                                            if name.startswith(("CUDA_", "GPURUN_"))}
        # The port, ranks and share are this claim's, and no longer an enclosing job's.
        added = f"{os.environ.get(_ADDED, '')} {task_env.get(_ADDED, '')}".split()
        for name in [_ADDED, "SLURM_NTASKS", *(setting.partition("=")[0] for setting in added)]:
            variables[name] = task_env.get(name)
        if "GPURUN_STOP_FILE" in os.environ:  # a job that we are part of can still stop us
            variables.pop("GPURUN_STOP_FILE", None)
        self._before = {name: os.environ.get(name) for name in variables}
        _set_variables(variables)
        forget_stop_file()
        _relay_unread(lifeline.process)
        self._watcher = threading.Thread(target=self._watch, name="gpurun-claim", daemon=True)
        self._watcher.start()

    def __repr__(self) -> str:
        return f"<gpurun claim on GPUs {self.gpus}, job {self.job}>"

    def __enter__(self) -> Claim:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._end(failed=kind is not None and kind is not SystemExit)

    def release(self) -> None:
        """End the claim, and put the variables back. A second call does nothing.

        While this process still has memory on a GPU, nobody else is given it.
        """
        self._end(failed=False)

    def _end(self, failed: bool) -> None:
        global _held
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self._released:
                return
            self._released, _held = True, None
            self._lifeline.send("1" if failed else "0")
            self._lifeline.close()
            _set_variables(self._before)
        self._watcher.join()

    def _watch(self) -> None:
        process = self._lifeline.process
        assert process.stderr is not None
        with process:
            for line in process.stderr:
                if not self._released:
                    relay(line)
        with self._lock:
            if not self._released:
                # CUDA must not start later on what is by then somebody else's.
                os.environ["CUDA_VISIBLE_DEVICES"] = ""
                warn(f"job {self.job} has ended, so GPUs {self.gpus} are no longer this process's")


def acquire(num: int | str | None = None, **options: object) -> Claim:
    """Wait for GPUs, and set this process's variables to them. Call it before CUDA starts.

    The keywords are gpurun's long flags for choosing GPUs and for waiting.
    The claim lasts until its release(), or until this process ends.
    """
    global _held
    refuse(options.keys() - _OPTIONS, "acquire()")
    with _acquiring:
        if _held is not None:
            raise Error(f"this process has a claim already, job {_held.job}; release() it first")
        if _cuda_has_started():
            raise Error("CUDA has already started in this process, and it reads "
                        "CUDA_VISIBLE_DEVICES only once; restart the process, and call acquire() "
                        "before anything uses CUDA, even torch.cuda.is_available()")
        binary = Binary()
        binary.env["_GPURUN_FOR"] = str(os.getpid())
        words = flags({"num": num, "name": _own_name(), **options})
        lifeline = Lifeline(lambda stdin: binary.start(
            "--local", *words, "--", "/bin/sh", "-c", _TASK, stdin=stdin))
        try:
            with _ending_with_us(lifeline.process):
                task_env = _await_task(lifeline.process)
            _held = Claim(lifeline, Binary(), task_env)
        except BaseException:
            lifeline.process.terminate()
            lifeline.close()
            lifeline.process.communicate()
            raise
        return _held


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _own_name() -> str:
    if "ipykernel" in sys.modules:
        return os.path.basename(os.environ.get("JPY_SESSION_NAME", "")) or "notebook"
    script = os.path.basename(sys.argv[0]).strip() if sys.argv else ""
    return script if script[:1] not in ("", "-") else "python"


def _cuda_has_started() -> bool:
    """Asks without starting it, and loads nothing."""
    torch_cuda = sys.modules.get("torch.cuda")
    if torch_cuda is not None and torch_cuda.is_initialized():
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    success, no_device = 0, 100  # before cuInit, the answer is "not initialized"
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) in (success, no_device)


@contextlib.contextmanager
def _ending_with_us(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """A job that still waits has no task to notice that this process has died."""
    watcher = guard('read -r _ || kill "$1"', str(process.pid))
    try:
        yield
    finally:
        watcher.send("dismissed")
        watcher.close()
        watcher.process.wait()


def _await_task(process: subprocess.Popen[bytes]) -> dict[str, str]:
    """Passes on why the job waits, and returns the task's environment."""
    assert process.stdout is not None and process.stderr is not None
    out, err = process.stdout.fileno(), process.stderr.fileno()
    poll = select.poll()
    poll.register(out, select.POLLIN)
    poll.register(err, select.POLLIN)
    report = said = relayed = b""
    while not report.endswith(b"\0\0"):
        # Words are held for a moment: gpurun's last ones belong in the exception.
        ready = dict(poll.poll(200 if said else None))
        if out in ready:
            more = os.read(out, 1 << 16)
            if not more:
                said += process.stderr.read()
                if process.wait() in (75, 125):  # it has said why, if more than a moment ago
                    said = said or relayed
                raise refusal(said, process.returncode)
            report += more
        elif err in ready:
            said += os.read(err, 1 << 16)
        else:
            relay(said)
            said, relayed = b"", said
    relay(said)
    entries = (os.fsdecode(entry).partition("=") for entry in report[:-2].split(b"\0"))
    return {name: value for name, _, value in entries}


def _relay_unread(process: subprocess.Popen[bytes]) -> None:
    """gpurun says "started" as the task reports, and that belongs before the caller's output."""
    assert process.stderr is not None
    poll = select.poll()
    poll.register(process.stderr, select.POLLIN)
    if poll.poll(0):
        relay(os.read(process.stderr.fileno(), 1 << 16))


@atexit.register
def _release_at_exit() -> None:
    if _held is not None:
        _held._end(failed=hasattr(sys, "last_value") and not hasattr(sys, "ps1"))
