"""The private directory through which an Executor's calls and results pass.

A call is a file, named for its number, in waiting/. The worker renames it into
started/, and a cancellation unlinks it, so exactly one of the two succeeds.
The result appears in ended/, by rename.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile

from . import _libraries
from ._binary import Error


class Spool:
    def __init__(self) -> None:
        self._offered_for: set[str] = set()
        # Beside the logs, which Slurm's nodes must share already.
        state = os.environ.get("XDG_STATE_HOME", "")
        if not os.path.isabs(state):
            state = os.path.expanduser("~/.local/state")
        try:
            os.makedirs(f"{state}/gpurun", 0o700, exist_ok=True)
            self.path = tempfile.mkdtemp(prefix="calls-", dir=f"{state}/gpurun")
            for stage in ("waiting", "started", "partial", "ended", "libraries"):
                os.mkdir(f"{self.path}/{stage}", 0o700)
        except OSError as error:
            raise Error(f"cannot store calls: {error}; "
                        "set XDG_STATE_HOME to a directory that you can write") from None

    def offer_libraries(self, name: str, path: list[str]) -> None:
        """Once for each function, since a call that needs none of them strikes them off."""
        if name not in self._offered_for and _libraries.offer(self.path, path):
            self._offered_for.add(name)

    def worker(self, number: str) -> list[str]:
        options = getattr(subprocess, "_args_from_interpreter_flags")()  # as multiprocessing does
        script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_worker.py")
        early = ["--may-start-early"] if self._offered_for else []  # for the sweep's keeper
        return [sys.executable, *options, script, self.path, number, *early]

    def put(self, number: int, packed: bytes) -> None:
        path = f"{self.path}/waiting/{number}"
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(packed)
        except BaseException:
            self.withdraw(number)  # half of it would keep the disk full
            raise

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
