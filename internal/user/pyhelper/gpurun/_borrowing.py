"""Borrowing another process's GPU memory."""

from __future__ import annotations

import contextlib
from typing import Callable, Iterator

from ._inside import warn
from ._pause_protocol import Entry, default_socket, gpu_pause_client, read_stack
from ._pause_server import GpuPauseServer


class _Borrower:
    """What gpu_pause_context yields."""

    def __init__(self, server: GpuPauseServer,
                 offload: Callable[[], object] | None,
                 reload: Callable[[], object] | None) -> None:
        self._server, self._offload, self._reload = server, offload, reload

    def check(self) -> bool:
        """Call once per batch, so that others can borrow in their turn."""
        return self._server.check(self._offload, self._reload)


@contextlib.contextmanager
def gpu_pause_context(offload_fn: Callable[[], object] | None = None,
                      reload_fn: Callable[[], object] | None = None,
                      timeout: float = 300) -> Iterator[_Borrower]:
    """Pause the GPU's current owner, if there is one, for this block.

    Yields an object whose check() lets this process be paused in its turn.
    Raises OSError, and leaves the owner running, if it cannot be paused.
    """
    # On the stack first, or the owner would be the top and resume itself.
    with GpuPauseServer() as server:
        owner = _pause_owner(server._entry, timeout)
        try:
            yield _Borrower(server, offload_fn, reload_fn)
        finally:
            if owner is not None:
                _resume_owner(owner, timeout)


def _pause_owner(own: Entry, timeout: float) -> str | None:
    """Returns the socket to resume later: none if it was not our pause."""
    stack = read_stack()
    if own in stack:
        stack = stack[:stack.index(own)]
    # This process cannot answer while it waits here.
    owners = [entry.socket for entry in stack if entry.pid != own.pid]
    for path in reversed([default_socket()] + owners):
        try:
            reply = gpu_pause_client("pause", path, timeout)
        except (FileNotFoundError, ConnectionError):
            continue  # it has ended, so the one under it is the owner
        if reply not in ("ok", "already_paused"):
            raise OSError(f"{path} did not pause: {reply}")
        return path if reply == "ok" else None
    return None


def _resume_owner(path: str, timeout: float) -> None:
    try:
        reply = gpu_pause_client("resume", path, timeout)
    except (FileNotFoundError, ConnectionError):
        return
    except OSError as error:
        reply = str(error)
    if reply not in ("ok", "not_paused"):
        warn(f"{path} did not resume: {reply}")
