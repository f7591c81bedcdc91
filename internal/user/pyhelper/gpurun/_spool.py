"""The private directory through which an Executor's calls and results pass.

A call is a file, named for its number, in waiting/. The worker renames it into
started/, and a cancellation unlinks it, so exactly one of the two succeeds.
The result appears in ended/, by rename.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import pickle
import sys
import tempfile
from types import FunctionType
from typing import Any

from ._binary import Error


class Spool:
    def __init__(self) -> None:
        # Beside the logs, which Slurm's nodes must share already.
        state = os.environ.get("XDG_STATE_HOME", "")
        if not os.path.isabs(state):
            state = os.path.expanduser("~/.local/state")
        try:
            os.makedirs(f"{state}/gpurun", 0o700, exist_ok=True)
            self.path = tempfile.mkdtemp(prefix="calls-", dir=f"{state}/gpurun")
            for stage in ("waiting", "started", "partial", "ended"):
                os.mkdir(f"{self.path}/{stage}", 0o700)
        except OSError as error:
            raise Error(f"cannot store calls: {error}; "
                        "set XDG_STATE_HOME to a directory that you can write") from None

    def worker(self, number: str) -> list[str]:
        script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_worker.py")
        return [sys.executable, script, self.path, number]

    def put(self, number: int, packed: bytes) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(f"{self.path}/waiting/{number}", flags, 0o600), "wb") as file:
            file.write(packed)

    def withdraw(self, number: int) -> bool:
        """Whether the call had not started. If so, it never will."""
        try:
            os.unlink(f"{self.path}/waiting/{number}")
        except FileNotFoundError:
            return False
        return True

    def numbers(self, stage: str) -> set[int]:
        try:
            return {int(name) for name in os.listdir(f"{self.path}/{stage}") if name.isdigit()}
        except OSError:  # they are only hints, so a file server's hiccup must not end the calls
            return set()

    def take(self, number: int) -> tuple[bytes | None, str | None]:
        """The pickled result or exception, and the traceback. The call's files go."""
        try:
            with open(f"{self.path}/ended/{number}", "rb") as file:
                outcome, trace = pickle.load(file)
            return outcome, trace
        except FileNotFoundError:
            return None, None
        finally:
            for stage in ("waiting", "started", "partial", "ended"):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(f"{self.path}/{stage}/{number}")


class _StrictPickler(pickle.Pickler):
    """Refuses now what pickle would store by a name that the worker does not have."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, (type, FunctionType)) and (
                obj.__module__ == "__main__" or "<" in obj.__qualname__):
            raise Error(f"{obj.__qualname__} is defined in a script, a notebook or a function, so "
                        "it needs cloudpickle; pip install cloudpickle, or move it into a module")
        return NotImplemented


def pack(call: object) -> bytes:
    """All that the worker needs for this call."""
    try:
        cloudpickle = importlib.import_module("cloudpickle")
    except ImportError:
        buffer = io.BytesIO()
        _StrictPickler(buffer).dump(call)
        pickler, pickled = "pickle", buffer.getvalue()
    else:
        pickler, pickled = "cloudpickle", cloudpickle.dumps(call)
    return pickle.dumps(([os.path.abspath(entry) for entry in sys.path], pickler, pickled))
