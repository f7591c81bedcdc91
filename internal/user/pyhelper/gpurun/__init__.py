"""Get GPUs from gpurun, and give them back without losing work.

Ask for GPUs: submit() queues a command, an Executor runs each call as a job,
and acquire() gets them for this very process.

Stop and start again: call should_stop() every step, save under atomic_path()
when it is true, and load latest_checkpoint() at the start.

Pause in place: make a GpuPauseServer, and call its check() every batch.

gpurun puts this package on every job's PYTHONPATH. It also works outside
gpurun, and importing it changes nothing.
"""

from __future__ import annotations

import importlib

# Loaded now: a run may first use these after a week, when the files may be gone.
from ._checkpoints import atomic_path, latest_checkpoint
from ._inside import job_id, managed, resuming
from ._stopping import install, should_stop

__all__ = [
    "Claim", "Error", "Executor", "GpuPauseServer", "Job", "JobError", "acquire",
    "atomic_path", "gpu_pause_client", "gpu_pause_context", "install", "job_id",
    "latest_checkpoint", "managed", "resuming", "should_stop", "status", "submit",
]

TYPE_CHECKING = False  # typing takes milliseconds to import, and every call would wait
if TYPE_CHECKING:
    from ._binary import Error
    from ._borrowing import gpu_pause_context
    from ._claim import Claim, acquire
    from ._executor import Executor
    from ._futures import JobError
    from ._jobs import Job, status, submit
    from ._pause_protocol import gpu_pause_client
    from ._pause_server import GpuPauseServer
else:
    _LOADED_ON_USE = {
        "Error": "._binary",
        "gpu_pause_context": "._borrowing",
        "Claim": "._claim", "acquire": "._claim",
        "Executor": "._executor",
        "JobError": "._futures",
        "Job": "._jobs", "status": "._jobs", "submit": "._jobs",
        "gpu_pause_client": "._pause_protocol",
        "GpuPauseServer": "._pause_server",
    }

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'gpurun' has no attribute {name!r}")
        return getattr(importlib.import_module(_LOADED_ON_USE[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
