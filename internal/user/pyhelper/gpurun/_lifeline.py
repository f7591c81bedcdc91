"""Connections that close when this process ends, however it ends."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import threading
from typing import Callable, Mapping

_open: set[Lifeline] = set()
_lock = threading.RLock()


class Lifeline:
    """A child whose standard input only this process holds open."""

    def __init__(self, start: Callable[[int], subprocess.Popen[bytes]]) -> None:
        with _lock:
            far_end, self._socket = socket.socketpair()  # a pipe could give us SIGPIPE
            _open.add(self)
        far_end.setblocking(True)  # despite any socket.setdefaulttimeout()
        try:
            self.process = start(far_end.fileno())
        except BaseException:
            self.close()
            raise
        finally:
            far_end.close()

    def send(self, line: str) -> None:
        with contextlib.suppress(OSError):  # the child has gone
            self._socket.sendall(line.encode() + b"\n", socket.MSG_NOSIGNAL)

    def close(self) -> None:
        with _lock:
            _open.discard(self)
            self._socket.close()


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
