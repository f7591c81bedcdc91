"""One call's future, and how the end of its job becomes a result or an exception."""

from __future__ import annotations

import concurrent.futures
import pickle
import threading
from typing import TYPE_CHECKING, Callable, TypeVar

from ._binary import Error, Report
from ._jobs import Job
from ._spool import Spool

T = TypeVar("T")

if TYPE_CHECKING:
    _Future = concurrent.futures.Future
else:
    class _Future(concurrent.futures.Future):
        def __class_getitem__(cls, _: object) -> type:  # Python 3.8 lacks it
            return cls


class JobError(Error):
    """A call's job ended without a result. record is its entry in --history --json."""

    __module__ = "gpurun"

    def __init__(self, message: str, record: Report | None = None) -> None:
        super().__init__(message)
        self.record = record


class RemoteTraceback(Exception):
    """The __cause__ of an exception that was raised in a job."""


class Future(_Future[T]):
    """A call's future. job is its job, from the moment that it is in the queue."""

    def __init__(self, spool: Spool, number: int, name: str, submitted: float,
                 hurry: Callable[[], None]) -> None:
        super().__init__()
        self.job: Job | None = None
        self._spool, self._number, self._name, self._hurry = spool, number, name, hurry
        self._submitted = submitted
        self._deciding = threading.Lock()
        self._withdrawn = self._begun = False

    def result(self, timeout: float | None = None) -> T:
        self._awaited()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._awaited()
        return super().exception(timeout)

    def _awaited(self) -> None:
        if self.job is None and not self.done():
            self._hurry()

    def cancel(self) -> bool:
        """Cancel the call if it has not started. To stop one that has, use job.cancel()."""
        with self._deciding:
            withdrawing = not self._begun and self._spool.withdraw(self._number)
            self._withdrawn |= withdrawing
        if self._withdrawn:
            super().cancel()
        if withdrawing:
            self.set_running_or_notify_cancel()  # wakes wait() and as_completed()
        return self._withdrawn

    def _begin(self) -> bool:
        """Mark it as running, and return whether it still needs an outcome."""
        with self._deciding:
            if not self._withdrawn and not self._begun:
                self._begun = self.set_running_or_notify_cancel()
        return self._begun and not self.done()

    def _fail(self, error: BaseException) -> None:
        if self._begin():
            self._spool.withdraw(self._number)
            self.set_exception(error)

    def _settle(self, record: Report) -> None:
        """The record decides: a call that was stopped, and so returned early, has failed."""
        if not self._begin():
            return
        error: BaseException = self._job_error(record)
        trace = None
        try:
            outcome, trace = self._spool.take(self._number)
            if outcome is not None and trace is None and record["state"] == "succeeded":
                return self.set_result(pickle.loads(outcome))
            if outcome is not None and trace is not None and record["state"] == "failed":
                error = pickle.loads(outcome)
        except Exception as unreadable:
            error = JobError(f"cannot load what {self._name} (job {self.job}) "
                             f"{'raised' if trace else 'returned'}: {unreadable!r}", record)
        if trace is not None:
            error.__cause__ = RemoteTraceback(f"in job {self.job}\n{trace.rstrip()}")
        self.set_exception(error)

    def _job_error(self, record: Report) -> JobError:
        how = record["state"].replace("_", " ")
        if record["state"] == "succeeded":
            how = "exited without returning"
        if record["reason"]:
            how += f" ({record['reason']})"
        elif record["exit_code"]:
            how += f" with exit code {record['exit_code']}"
        hint = f"; see gpurun --logs {self.job}" if record["run"] and record["started"] else ""
        return JobError(f"{self._name} (job {self.job}): {how}{hint}", record)
