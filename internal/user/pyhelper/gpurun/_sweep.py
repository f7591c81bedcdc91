"""The calls that went into the queue together, as one sweep."""

from __future__ import annotations

import contextlib
import json
import subprocess
import threading
import time
from typing import Any, Callable

from ._binary import Binary, Error, Report, refusal
from ._futures import Future, JobError
from ._jobs import Job


class _Waiter:
    """A gpurun --wait, and a thread that says at once when it has ended."""

    def __init__(self, process: subprocess.Popen[bytes], wake: Callable[[], None]) -> None:
        self.process, self._wake = process, wake
        self.output: tuple[bytes, bytes] | None = None
        try:
            threading.Thread(target=self._read, name="gpurun-wait", daemon=True).start()
        except RuntimeError:  # at Python's exit, or for want of room
            self._threadless = True
        else:
            self._threadless = False

    def _read(self) -> None:
        self.output = self.process.communicate()
        self._wake()

    def poll(self) -> tuple[bytes, bytes] | None:
        if self._threadless and self.process.poll() is not None:
            self._read()
        return self.output


class Sweep:
    def __init__(self, binary: Binary, id: int, calls: list[Future[Any]],
                 wake: Callable[[], None]) -> None:
        self.id, self.queued, self.stopping = id, time.time(), False
        self.calls = dict(enumerate(calls, 1))  # by run, until it has ended or is cancelled
        for run, call in self.calls.items():
            call.job = Job(id, run, _binary=binary)
        self.record: Report | None = None
        self._binary, self._over, self._next_try, self._excuse = binary, False, 0.0, ""
        self._wake = wake
        self._waiter: _Waiter | None = None

    def waits(self) -> bool:
        return not all(call._begun or call._withdrawn for call in self.calls.values())

    def over(self) -> bool:
        """Whether none of its runs is left. Trouble with asking never makes it so."""
        with contextlib.suppress(OSError):
            if self._waiter is None and not self._over and time.monotonic() >= self._next_try:
                self._next_try = time.monotonic() + 2
                self._waiter = _Waiter(self._binary.start("--wait", str(self.id), "--json"),
                                       self._wake)
            if self._waiter is not None and (output := self._waiter.poll()) is not None:
                waiter, self._waiter = self._waiter, None
                self._over = self._hear(waiter.process.returncode, *output)
        return self._over

    def _hear(self, code: int, out: bytes, said: bytes) -> bool:
        if code < 0:
            return False
        self.record = json.loads(out).get("jobs", [None])[0] if out else None
        self._excuse = str(refusal(said, code))
        if self.record is not None and self.record["state"] != "lost":
            return True
        try:  # runs outlive their sweep's keeper
            jobs = self._binary.report("--status", str(self.id))["jobs"]
        except Error:
            return True
        return all(job.get("ended") for job in jobs)

    def fail_the_rest(self) -> None:
        """Runs that never started have no record of their own."""
        for call in self.calls.values():
            call._fail(call._job_error(self.record) if self.record else JobError(self._excuse))

    def close(self) -> None:
        if self._waiter is not None:
            self._waiter.process.kill()
