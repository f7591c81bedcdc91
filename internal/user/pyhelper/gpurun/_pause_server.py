"""Lending this process's GPU memory."""

from __future__ import annotations

import atexit
import contextlib
import errno
import os
import queue
import select
import socket
import threading
import time
from stat import S_ISSOCK
from typing import Callable

from ._inside import warn
from ._pause_protocol import (GREETING, PEER_SECONDS, Entry, peer_ids, read_line, read_stack,
                              set_on_stack, write_line)

_SOCKET_DIR = "/tmp"
_RECHECK_SECONDS = 5.0  # between a paused server's looks at the stack
_RELOAD_TRIES = 12


class _Request:
    """A pause or resume, on its way from a peer's thread to check()."""

    def __init__(self, command: str, peer: socket.socket) -> None:
        self.command = command
        self.peer = peer
        self.pid = peer_ids(peer)[0]

    def abandoned(self) -> bool:
        poll = select.poll()
        poll.register(self.peer, select.POLLHUP)
        return bool(poll.poll(0))

    def answer(self, reply: str | None) -> bool:
        """Reply and hang up. Returns whether the peer was still there."""
        with self.peer, contextlib.suppress(OSError):
            if reply is not None:
                write_line(self.peer, reply)
            self.peer.shutdown(socket.SHUT_RDWR)  # a fork may hold it too
            return True
        return False


class GpuPauseServer:
    """Lets gpurun, or another script, borrow this process's GPU memory.

    Peers are served in the background, but the callbacks run only inside
    check(). With register=False it stays off ~/.gpu_owner_stack, so only
    gpurun and those who know its socket_path can find it.
    """

    def __init__(self, socket_path: str | os.PathLike[str] | None = None,
                 register: bool = True) -> None:
        self.paused = False
        self._closed = False
        self._busy = False  # from the start of an offload to the reload's end
        self._lock = threading.RLock()
        self._requests: queue.Queue[_Request | None] = queue.Queue()
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            # Set before bind, so the socket is never open to other users.
            os.fchmod(self._listener.fileno(), 0o600)
            self.socket_path = self._bind(socket_path)
            self._listener.listen(64)
        except BaseException:
            self._listener.close()
            raise
        self._listener.settimeout(None)
        self._entry = Entry(os.getpid(), self.socket_path)
        self._registered = False
        if register:
            try:
                set_on_stack(self._entry, True)
                self._registered = True
            except OSError as error:
                warn(f"cannot register in ~/.gpu_owner_stack: {error}")
        os.register_at_fork(after_in_child=self._disown)
        atexit.register(self.close)
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> GpuPauseServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check(self, offload: Callable[[], object] | None = None,
              reload: Callable[[], object] | None = None) -> bool:
        """Call once per batch. Returns whether the process was paused.

        If asked to pause, it calls offload(), waits until it is resumed, and
        calls reload(). An offload() that raises is undone with reload(), and
        the pause is refused. A reload() that raises is tried again for about
        a minute, since the memory may not be free yet.

        A rank that has paused keeps the others waiting in their next
        collective, short of their own check(). Such a pause times out and is
        undone, so for several ranks prefer should_stop().
        """
        was_paused = False
        while not self._closed and not self._requests.empty():
            with self._lock:
                request = self._requests.get_nowait()
                self._busy = True
            try:
                if request is None:
                    break
                if request.command == "resume" or request.abandoned():
                    request.answer("not_paused")
                elif self._pause(request, offload or _nothing,
                                 reload or _nothing):
                    was_paused = True
            finally:
                with self._lock:
                    self._busy = self.paused = False
                if request is not None:
                    request.answer(None)
        return was_paused

    def close(self) -> None:
        """Stop serving, leave the stack, and remove the socket."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        atexit.unregister(self.close)
        if self._registered:
            with contextlib.suppress(OSError):
                set_on_stack(self._entry, False)
        with contextlib.suppress(OSError):
            os.unlink(self.socket_path)
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # wakes _accept
        with contextlib.suppress(queue.Empty):
            while True:
                request = self._requests.get_nowait()
                if request is not None:
                    request.answer(None)
        self._requests.put(None)  # wakes a check() in another thread

    def _bind(self, wanted: str | os.PathLike[str] | None) -> str:
        if wanted is not None:
            path = os.path.abspath(wanted)
            if _is_stale_socket(path):
                os.unlink(path)
            self._listener.bind(path)
            return path
        stem = f"{_SOCKET_DIR}/gpu_pause.{os.getpid()}"
        for n in range(1000):
            path = f"{stem}.{n}.sock" if n else f"{stem}.sock"
            if not os.path.lexists(path):
                break
        self._listener.bind(path)
        return path

    def _disown(self) -> None:
        # A forked child neither serves nor cleans up for its parent.
        self._lock = threading.RLock()
        self._closed = True
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed:
            try:
                peer, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(peer,),
                                 daemon=True).start()
            except (OSError, RuntimeError):  # closed, or out of resources
                time.sleep(0.1)

    def _serve(self, peer: socket.socket) -> None:
        try:
            if peer_ids(peer)[1] not in (0, os.geteuid()):
                raise PermissionError
            write_line(peer, GREETING)
            line = read_line(peer, time.monotonic() + PEER_SECONDS)
            request = _Request(line.lower(), peer)
        except OSError:
            peer.close()
            return
        with self._lock:
            idle = not self._busy and self._requests.empty()
            if self._closed:
                request.answer(None)
            elif request.command == "status":
                request.answer("paused" if self.paused else "running")
            elif request.command not in ("pause", "resume"):
                request.answer("unknown_command")
            elif request.command == "resume" and idle:
                request.answer("not_paused")
            else:
                self._requests.put(request)

    def _pause(self, request: _Request, offload: Callable[[], object],
               reload: Callable[[], object]) -> bool:
        bystanders = self._bystanders(request.pid)
        try:
            offload()
        except Exception as error:
            warn(f"not pausing, because offload failed: {error!r}")
            reload()
            request.answer(f"error: offload failed: {error!r}")
            return False
        self.paused = True
        due = not request.answer("ok")  # one who gave up will never resume us
        failures = 0
        while True:
            resume = None if due and not failures else self._next_resume()
            due = due or resume is not None or self._released(bystanders)
            if not due:
                continue
            reply = None
            try:
                reload()
                self.paused, reply = False, "ok"
                return True
            except Exception as error:
                reply = f"error: reload failed: {error!r}"
                failures += 1
                if failures >= _RELOAD_TRIES:
                    raise
                warn(f"reload failed, and will be tried again: {error!r}")
            finally:
                if resume is not None:
                    resume.answer(reply)

    def _next_resume(self) -> _Request | None:
        """Wait for a resume, but only until the stack is due another look."""
        deadline = time.monotonic() + _RECHECK_SECONDS
        with contextlib.suppress(queue.Empty):
            while True:
                request = self._requests.get(
                    timeout=max(deadline - time.monotonic(), 0))
                if request is None or request.command == "resume":
                    return request
                request.answer("already_paused")
        return None

    def _bystanders(self, pauser: int) -> list[Entry] | None:
        """The entries under the pauser's, or None if it has none."""
        with contextlib.suppress(OSError):
            stack = read_stack()
            for at in reversed(range(len(stack))):
                if stack[at].pid == pauser and stack[at] != self._entry:
                    return stack[:at]
        return None

    def _released(self, bystanders: list[Entry] | None) -> bool:
        """Whether whoever paused us has gone, with all who came after them.

        The protocol asks only whether we are the top. Looking past those who
        were there before the pauser brings back every rank, not just one.
        """
        if self._closed:
            return True
        try:
            stack = read_stack()
        except OSError:
            return False
        if self._entry in stack:
            stack = stack[stack.index(self._entry) + 1:]
        elif bystanders is None:
            return False
        return all(entry in (bystanders or ()) for entry in stack)


def _nothing() -> None:
    pass


def _is_stale_socket(path: str) -> bool:
    if not os.path.lexists(path) or not S_ISSOCK(os.lstat(path).st_mode):
        return False
    # A datagram socket learns whether anyone is bound without troubling them.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(path) == errno.ECONNREFUSED
