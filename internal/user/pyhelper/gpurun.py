"""Let a training script give its GPUs back without losing work.

Stop and start again: call should_stop() every step, save under atomic_path()
when it is true, and load latest_checkpoint() at the start.

Pause in place: make a GpuPauseServer, and call its check() every batch.

gpurun puts this file on every job's PYTHONPATH. It also works outside gpurun,
and importing it changes nothing.
"""

from __future__ import annotations

import atexit
import contextlib
import errno
import faulthandler
import fcntl
import glob
import os
import queue
import re
import select
import shutil
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
from stat import S_ISSOCK
from types import FrameType
from typing import Any, Callable, Iterator, NamedTuple

__all__ = [
    "GpuPauseServer", "atomic_path", "gpu_pause_client", "gpu_pause_context",
    "install", "job_id", "latest_checkpoint", "managed", "resuming",
    "should_stop",
]


def job_id() -> str | None:
    """The job's id, such as "12" or "12.3", or None outside gpurun."""
    return os.environ.get("GPURUN_JOB_ID") or None


def managed() -> bool:
    """Whether this process is part of a gpurun job."""
    return job_id() is not None


def resuming() -> bool:
    """Whether the job has run before: it gave way, failed or was cut off."""
    return os.environ.get("GPURUN_RESUME") == "1"


def _warn(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print("gpurun: " + message, file=sys.stderr, flush=True)


# Stopping


class _Stop:
    """What this process knows about being asked to stop."""

    def __init__(self) -> None:
        self.asked = False
        self.polled = float("-inf")
        self.marked = False
        self.handling = False
        self.previous: Any = None
        self.pipe: tuple[int, int] | None = None
        self.fork_hooked = False
        self.forking = threading.local()
        self.lock = threading.RLock()

    def install(self) -> None:
        with self.lock:
            if not self.fork_hooked:
                self.fork_hooked = True
                os.register_at_fork(before=self.before_fork,
                                    after_in_parent=self.after_fork,
                                    after_in_child=self.in_child)
            if threading.current_thread() is threading.main_thread():
                self.handle_sigterm()
            elif not self.handling and self.pipe is None:
                self.trap_sigterm()
            if not self.marked:
                self.marked = True
                _mark_resumable()

    def handle_sigterm(self) -> None:
        if self.handling:
            return
        self.asked = self.trapped() or self.asked
        self.untrap()
        self.previous = signal.getsignal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, self.on_sigterm)
        self.handling = True

    def on_sigterm(self, number: int, frame: FrameType | None) -> None:
        self.asked = True
        if callable(self.previous):
            self.previous(number, frame)

    def trap_sigterm(self) -> None:
        # Only the main thread may call signal.signal, and it may never call
        # us. Any thread may have faulthandler catch a signal; that it wrote
        # a traceback to our pipe tells us that the signal came.
        self.pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        faulthandler.register(
            signal.SIGTERM, self.pipe[1], all_threads=False,
            chain=callable(signal.getsignal(signal.SIGTERM)))

    def trapped(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            return self.pipe is not None and bool(os.read(self.pipe[0], 1))
        return False

    def untrap(self) -> None:
        if self.pipe is not None:
            faulthandler.unregister(signal.SIGTERM)
            for fd in self.pipe:
                os.close(fd)
            self.pipe = None

    def before_fork(self) -> None:
        # Held back, or a child that is terminated at once would miss it.
        self.forking.mask = signal.pthread_sigmask(
            signal.SIG_BLOCK, [signal.SIGTERM])

    def after_fork(self) -> None:
        if signal.SIGTERM not in getattr(self.forking, "mask", ()):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def in_child(self) -> None:
        # A forked worker never asks should_stop(), so it must die as usual.
        self.lock = threading.RLock()
        self.untrap()
        if signal.getsignal(signal.SIGTERM) == self.on_sigterm:
            signal.signal(signal.SIGTERM, self.previous or signal.SIG_DFL)
            self.handling = False
        self.after_fork()


_stop = _Stop()


def _mark_resumable() -> None:
    stop_file = os.environ.get("GPURUN_STOP_FILE")
    if stop_file:
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(stop_file), 0o700, exist_ok=True)
            os.close(os.open(stop_file + ".resumable",
                             os.O_WRONLY | os.O_CREAT, 0o600))


def install() -> None:
    """Catch SIGTERM, and tell gpurun that the job can stop and resume.

    should_stop() does this too. Call it yourself to be covered during a long
    start-up. A SIGTERM handler that was there before is still called.
    """
    _stop.install()


def should_stop(poll_interval: float = 1.0) -> bool:
    """Whether to save a checkpoint and exit. Cheap enough for every step.

    True from the first SIGTERM, or once the job's stop file exists, which is
    looked for every poll_interval seconds. Ranks can learn of it a step
    apart, so have them agree on the answer before they act on it.
    """
    if not _stop.handling:
        with _stop.lock:
            _stop.install()
            if _stop.trapped():
                _stop.asked = True
    now = time.monotonic()
    if not _stop.asked and now - _stop.polled >= poll_interval:
        _stop.polled = now
        if os.path.exists(os.environ.get("GPURUN_STOP_FILE", "")):
            _stop.asked = True
    return _stop.asked


# Checkpoints


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a temporary path, and rename it to path if the block succeeds.

    Write a file or a directory there. A failure leaves the old one as it was.
    """
    parent, name = os.path.split(os.path.abspath(path))
    target = os.path.join(parent, name)
    os.makedirs(parent, exist_ok=True)
    # The name stays the same, since libraries choose a format by it.
    scratch = tempfile.mkdtemp(prefix=".tmp-", dir=parent)
    new = os.path.join(scratch, name)
    old = new + ".old"
    try:
        yield new
        _sync(new)
        for folder, _, files in os.walk(new):
            for file in files + [os.curdir]:
                _sync(os.path.join(folder, file))
        if os.path.isdir(new) and os.path.isdir(target):
            os.rename(target, old)  # a rename cannot replace a full directory
        os.replace(new, target)
        _sync(parent)
    finally:
        if os.path.lexists(old) and not os.path.lexists(target):
            os.rename(old, target)
        shutil.rmtree(scratch, ignore_errors=True)


def _sync(path: str) -> None:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
    finally:
        os.close(fd)


_UNFINISHED = (r"^\.|^tmp[-_.]|~$|[.-]tmp($|[-_.\d])"
               r"|\.(temp|part|partial|incomplete)$")


def latest_checkpoint(directory: str | os.PathLike[str],
                      pattern: str = "*") -> str | None:
    """The path of the newest entry that matches the glob pattern, or None.

    Hidden and temporary entries (.x, x.tmp, x.part, tmp-x) never count.
    """
    root = os.fspath(directory) or os.curdir
    found = []
    for path in glob.glob(os.path.join(glob.escape(root), pattern)):
        name = os.path.relpath(path, root)
        if any(re.search(_UNFINISHED, part) for part in name.split(os.sep)):
            continue
        # Where the clock is coarse, step-10 still comes after step-9.
        numbers = [int(digits) for digits in re.findall(r"\d+", name)]
        with contextlib.suppress(OSError):
            found.append((os.stat(path).st_mtime_ns, numbers, path))
    return max(found)[2] if found else None


# Pausing: the gpu_pause v1 protocol

_GREETING = "gpu_pause v1"
_SOCKET_DIR = "/tmp"
_PEER_SECONDS = 5.0  # for a peer's one line, and for the stack's lock
_RECHECK_SECONDS = 5.0  # between a paused server's looks at the stack
_RELOAD_TRIES = 12


class _Entry(NamedTuple):
    pid: int
    socket: str

    @staticmethod
    def parse(line: str) -> _Entry | None:
        match = re.fullmatch(r"([1-9][0-9]{0,8}):(.+)", line.strip())
        return _Entry(int(match[1]), match[2]) if match else None

    def line(self) -> str:
        return f"{self.pid}:{self.socket}"

    def alive(self) -> bool:
        try:
            os.kill(self.pid, 0)
            with open(f"/proc/{self.pid}/stat", "rb") as stat:
                return not stat.read().rpartition(b") ")[2].startswith(b"Z")
        except OSError as error:
            return error.errno != errno.ESRCH


@contextlib.contextmanager
def _locked_stack(flags: int) -> Iterator[tuple[int, list[str]]]:
    home = os.path.expanduser("~")
    if os.stat(home).st_uid != os.geteuid():
        flags &= ~os.O_CREAT  # under sudo it would lock the home's owner out
    fd = os.open(os.path.join(home, ".gpu_owner_stack"), flags, 0o600)
    try:
        kind = fcntl.LOCK_EX if flags & os.O_RDWR else fcntl.LOCK_SH
        deadline = time.monotonic() + _PEER_SECONDS
        while True:
            try:
                fcntl.flock(fd, kind | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        try:
            yield fd, os.fsdecode(os.read(fd, 1 << 20)).splitlines()
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)  # a fork may share the descriptor
    finally:
        os.close(fd)


def _read_stack() -> list[_Entry]:
    """The live entries, newest last."""
    try:
        with _locked_stack(os.O_RDONLY) as (_, lines):
            return [e for e in map(_Entry.parse, lines) if e and e.alive()]
    except FileNotFoundError:
        return []


def _set_on_stack(entry: _Entry, present: bool) -> None:
    flags = os.O_RDWR | (os.O_CREAT if present else 0)
    with _locked_stack(flags) as (fd, lines):
        lines = [line for line in lines if _Entry.parse(line) != entry]
        while lines:
            top = _Entry.parse(lines[-1])
            if top and top.alive():
                break
            lines.pop()
        if present:
            lines.append(entry.line())
        data = os.fsencode("".join(line + "\n" for line in lines))
        if os.pwrite(fd, data, 0) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.ftruncate(fd, len(data))


def _read_line(peer: socket.socket, deadline: float) -> str:
    line = b""
    while len(line) < 1024 and not line.endswith(b"\n"):
        peer.settimeout(max(deadline - time.monotonic(), 0.001))
        byte = peer.recv(1)
        if not byte and not line:
            raise ConnectionResetError(errno.ECONNRESET, "the peer hung up")
        if not byte:
            break
        line += byte
    return line.decode(errors="replace").strip()


def _write_line(peer: socket.socket, line: str) -> None:
    peer.sendall(line.encode(errors="replace") + b"\n", socket.MSG_NOSIGNAL)


def _peer_ids(peer: socket.socket) -> tuple[int, int]:
    raw = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", raw)
    return pid, uid


def _default_socket() -> str:
    return os.path.expanduser("~/.gpu_pause.sock")


def gpu_pause_client(command: str,
                     socket_path: str | os.PathLike[str] | None = None,
                     timeout: float = 300) -> str:
    """Send pause, resume or status to a server, and return its reply.

    With no socket_path it goes to the current owner, the top of the stack.
    Raises OSError if there is no server, or no reply within timeout seconds.
    """
    if socket_path is None:
        stack = _read_stack()
        socket_path = stack[-1].socket if stack else _default_socket()
    deadline = time.monotonic() + timeout
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(timeout)
        while True:
            try:
                peer.connect(os.fspath(socket_path))
                break
            except BlockingIOError:  # its backlog is full
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        if os.geteuid() not in (0, _peer_ids(peer)[1]):
            raise PermissionError(f"{socket_path} belongs to another user")
        if _read_line(peer, deadline) != _GREETING:
            raise OSError(f"{socket_path} does not speak {_GREETING}")
        _write_line(peer, command)
        return _read_line(peer, deadline)


class _Request:
    """A pause or resume, on its way from a peer's thread to check()."""

    def __init__(self, command: str, peer: socket.socket) -> None:
        self.command = command
        self.peer = peer
        self.pid = _peer_ids(peer)[0]

    def abandoned(self) -> bool:
        poll = select.poll()
        poll.register(self.peer, select.POLLHUP)
        return bool(poll.poll(0))

    def answer(self, reply: str | None) -> bool:
        """Reply and hang up. Returns whether the peer was still there."""
        with self.peer, contextlib.suppress(OSError):
            if reply is not None:
                _write_line(self.peer, reply)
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
        self._entry = _Entry(os.getpid(), self.socket_path)
        self._registered = False
        if register:
            try:
                _set_on_stack(self._entry, True)
                self._registered = True
            except OSError as error:
                _warn(f"cannot register in ~/.gpu_owner_stack: {error}")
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
                _set_on_stack(self._entry, False)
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
            if _peer_ids(peer)[1] not in (0, os.geteuid()):
                raise PermissionError
            _write_line(peer, _GREETING)
            line = _read_line(peer, time.monotonic() + _PEER_SECONDS)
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
            _warn(f"not pausing, because offload failed: {error!r}")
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
                _warn(f"reload failed, and will be tried again: {error!r}")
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

    def _bystanders(self, pauser: int) -> list[_Entry] | None:
        """The entries under the pauser's, or None if it has none."""
        with contextlib.suppress(OSError):
            stack = _read_stack()
            for at in reversed(range(len(stack))):
                if stack[at].pid == pauser and stack[at] != self._entry:
                    return stack[:at]
        return None

    def _released(self, bystanders: list[_Entry] | None) -> bool:
        """Whether whoever paused us has gone, with all who came after them.

        The protocol asks only whether we are the top. Looking past those who
        were there before the pauser brings back every rank, not just one.
        """
        if self._closed:
            return True
        try:
            stack = _read_stack()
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


def _pause_owner(own: _Entry, timeout: float) -> str | None:
    """Returns the socket to resume later: none if it was not our pause."""
    stack = _read_stack()
    if own in stack:
        stack = stack[:stack.index(own)]
    # This process cannot answer while it waits here.
    owners = [entry.socket for entry in stack if entry.pid != own.pid]
    for path in reversed([_default_socket()] + owners):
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
        _warn(f"{path} did not resume: {reply}")
