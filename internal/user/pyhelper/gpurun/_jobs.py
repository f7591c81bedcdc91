"""Commands as detached jobs."""

from __future__ import annotations

import json
import os
import subprocess
from typing import Sequence

from ._binary import Binary, Error, Report, flags, refusal, refuse


class Job:
    """A job, or one run of a sweep. It lives on when this process ends."""

    def __init__(self, id: int, run: int | None = None, *, _binary: Binary | None = None) -> None:
        self.id, self.run = int(id), run
        self._binary = _binary or Binary()

    def __str__(self) -> str:
        return str(self.id) if self.run is None else f"{self.id}.{self.run}"

    def __repr__(self) -> str:
        return f"<gpurun job {self}>"

    def __reduce__(self) -> tuple[type[Job], tuple[int, int | None]]:
        return Job, (self.id, self.run)  # the environment stays out of pickles

    def status(self) -> Report:
        """Its entry in --status --json or, once it has ended, in --history --json."""
        jobs: list[Report] = self._binary.report("--status", str(self))["jobs"]
        return next((job for job in jobs if job["run"] == self.run), jobs[0])

    def logs(self) -> str:
        """What the task has printed so far."""
        return self._binary.output("--quiet", "--logs", str(self)).decode(errors="replace")

    def cancel(self) -> None:
        """Ask it to stop, unless it has ended. wait() returns when it is gone."""
        try:
            self._binary.output("--cancel", str(self))
        except Error:
            if not self._ended():
                raise

    def wait(self, timeout: float | None = None) -> int:
        """Its exit code. After timeout seconds it raises TimeoutError, and the job goes on."""
        try:
            done = self._binary.run("--wait", str(self), "--json", timeout=timeout)
        except subprocess.TimeoutExpired:
            if self._ended():  # a short timeout can pass before gpurun has looked
                return self.wait()
            raise TimeoutError(f"job {self} has not ended after {timeout} s") from None
        # Only the report tells the task's exit code from gpurun's own.
        if not done.stdout or done.returncode < 0 or "jobs" not in json.loads(done.stdout):
            raise refusal(done.stderr, done.returncode)
        return done.returncode

    def _ended(self) -> bool:
        try:
            return self.status().get("ended") is not None
        except Error:
            return False


def submit(command: str | Sequence[str | os.PathLike[str] | float] = (), **options: object) -> Job:
    """Queue a command, as gpurun -d does. A string is run by the shell.

    The keywords are gpurun's long flags: num=2, time="2h", after=job.
    Raises Error if gpurun refuses.
    """
    refuse(options.keys() & {"dry_run", "json"}, "submit()")
    words = ["--shell=" + command] if isinstance(command, str) else ["--", *map(str, command)]
    binary = Binary()
    return Job(binary.detach(*flags(options), *words), _binary=binary)


def status() -> Report:
    """The GPUs and the queue: gpurun --status --json."""
    return Binary().report("--status")
