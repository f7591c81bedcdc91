"""GPUs for a process that is running already.

The claim is an ordinary foreground job. Its task reports its environment, and
then waits for a line, or for the end, of an input that only this process holds.
The line is the exit code. With none, nobody knows how the work has ended, and
the task says so by killing itself.
"""

from __future__ import annotations

import atexit
import contextlib
import dis
import os
import select
import subprocess
import sys
import threading
from typing import Iterator

from ._binary import Binary, Error, flags, refusal, refuse, relay
from ._cuda import cuda_has_started
from ._inside import warn
from ._jobs import Job
from ._lifeline import Lifeline, guard
from ._script import top_frame
from ._stopping import STOPPED, forget_stop_file, stopped_from_outside

_TASK = r'env -0 && printf "\0" && read -r code && exit "$code"; kill -KILL $$'

# Any other flag would start the task twice, or elsewhere, or act on it and not on us.
_OPTIONS = {"num", "prefer", "force", "exclude", "model", "mem", "mps", "cpus", "ram", "name",
            "time", "priority", "max_wait", "no_wait", "after", "after_any", "notify", "quiet"}

_ADDED = "_GPURUN_ADDED"  # lists what gpurun has set under other programs' names

_held: Claim | None = None
_acquiring = threading.Lock()


class Claim:
    """What acquire() returns. gpus are the cards' indices; CUDA counts them from 0."""

    def __init__(self, lifeline: Lifeline, binary: Binary, task_env: dict[str, str],
                 asked: list[str]) -> None:
        self._asked, self._script = asked, top_frame()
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

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._end(_exit_code(error))

    def release(self) -> None:
        """End the claim, and put the variables back. A second call does nothing.

        While this process still has memory on a GPU, nobody else is given it.
        """
        self._end(_exit_code(sys.exc_info()[1]))  # as in a finally block

    def _end(self, code: int | None) -> None:
        global _held
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self._released:
                return
            self._released, _held = True, None
            if not code and stopped_from_outside():
                code = STOPPED
            if code is not None:
                self._lifeline.send(str(code))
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
    The claim lasts until its release(), or until this process ends. Asking
    for the same again, as a notebook's cell does, gives the same claim.
    """
    global _held
    refuse(options.keys() - _OPTIONS, "acquire()")
    asked = sorted(flags({"num": 1 if num is None else num, **options}))
    with _acquiring:
        if _held is not None and _held._pid == os.getpid() and not _held._watcher.is_alive():
            _held.release()  # it has been cancelled, or has run out of time
        if _held is not None and _held._asked == asked:
            return _held
        if _held is not None:
            raise Error(f"this process has job {_held.job} already, with {' '.join(_held._asked)}; "
                        "ask for the same to keep it, or release() it first")
        if cuda_has_started():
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
            _held = Claim(lifeline, Binary(), task_env, asked)
        except BaseException:
            lifeline.process.terminate()
            lifeline.close()
            lifeline.process.communicate()
            raise
        return _held


def _exit_code(error: BaseException | None) -> int:
    if not isinstance(error, SystemExit):
        return 0 if error is None else 1
    return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)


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
    """Python does not tell what sys.exit() was given, only whether the script ran to its end."""
    if _held is None:
        return
    script, code = _held._script, None
    if hasattr(sys, "ps1") or "ipykernel" in sys.modules:
        code = 0  # a session has no result
    elif hasattr(sys, "last_value"):
        code = 1
    elif script is not None and "RETURN" in dis.opname[script.f_code.co_code[script.f_lasti]]:
        code = 0
    _held._end(code)
