"""What a process knows about the job that it is part of."""

from __future__ import annotations

import contextlib
import os
import sys


def job_id() -> str | None:
    """The job's id, such as "12" or "12.3", or None outside gpurun."""
    return os.environ.get("GPURUN_JOB_ID") or None


def managed() -> bool:
    """Whether this process is part of a gpurun job."""
    return job_id() is not None


def resuming() -> bool:
    """Whether the job has run before: it gave way, failed or was cut off."""
    return os.environ.get("GPURUN_RESUME") == "1"


def warn(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print("gpurun: " + message, file=sys.stderr, flush=True)
