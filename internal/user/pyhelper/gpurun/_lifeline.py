"""Pipes that close when this process ends, however it ends."""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
from typing import Callable, Mapping

_open: set[Lifeline] = set()
_lock = threading.RLock()


class Lifeline:
    """A child whose standard input only this process holds open."""

    def __init__(self, start: Callable[[int], subprocess.Popen[bytes]]) -> None:
        with _lock:
            far_end, self._fd = os.pipe()
            _open.add(self)
        try:
            self.process = start(far_end)
        except BaseException:
            self.close()
            raise
        finally:
            os.close(far_end)

    def send(self, line: str) -> None:
        with _lock, contextlib.suppress(BrokenPipeError):
            if self in _open:
                os.write(self._fd, line.encode() + b"\n")

    def close(self) -> None:
        with _lock:
            if self in _open:
                _open.remove(self)
                os.close(self._fd)


def guard(script: str, *args: str, env: Mapping[str, str] | None = None) -> Lifeline:
    """A shell that outlives this process to clean up, also when both are asked to stop."""
    return Lifeline(lambda stdin: subprocess.Popen(
        ["/bin/sh", "-c", "trap '' HUP INT TERM\n" + script, "gpurun-guard", *args], env=env,
        stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True))


def _in_child() -> None:
    # A DataLoader's worker can outlive its parent, and must not keep it "alive".
    for lifeline in list(_open):
        lifeline.close()
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_in_child)
