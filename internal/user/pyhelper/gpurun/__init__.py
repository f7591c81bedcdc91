"""Get GPUs from gpurun, and give them back without losing work.

Stop and start again: call should_stop() every step, save under atomic_path()
when it is true, and load latest_checkpoint() at the start.

Pause in place: make a GpuPauseServer, and call its check() every batch.

gpurun puts this package on every job's PYTHONPATH. It also works outside
gpurun, and importing it changes nothing.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

# Loaded now: a run may first use these after a week, when the files may be gone.
from ._checkpoints import atomic_path, latest_checkpoint
from ._inside import job_id, managed, resuming
from ._stopping import install, should_stop

__all__ = [
    "GpuPauseServer", "atomic_path", "gpu_pause_client", "gpu_pause_context",
    "install", "job_id", "latest_checkpoint", "managed", "resuming",
    "should_stop",
]

if TYPE_CHECKING:
    from ._borrowing import gpu_pause_context
    from ._pause_protocol import gpu_pause_client
    from ._pause_server import GpuPauseServer
else:
    _LOADED_ON_USE = {
        "gpu_pause_context": "._borrowing",
        "gpu_pause_client": "._pause_protocol",
        "GpuPauseServer": "._pause_server",
    }

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'gpurun' has no attribute {name!r}")
        return getattr(importlib.import_module(_LOADED_ON_USE[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
