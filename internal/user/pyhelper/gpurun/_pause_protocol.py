"""The gpu_pause v1 protocol: its stack of owners, its lines, and a client."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import socket
import struct
import time
from typing import Iterator, NamedTuple

GREETING = "gpu_pause v1"
PEER_SECONDS = 5.0  # for a peer's one line, and for the stack's lock


class Entry(NamedTuple):
    pid: int
    socket: str

    @staticmethod
    def parse(line: str) -> Entry | None:
        match = re.fullmatch(r"([1-9][0-9]{0,8}):(.+)", line.strip())
        return Entry(int(match[1]), match[2]) if match else None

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
        deadline = time.monotonic() + PEER_SECONDS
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


def read_stack() -> list[Entry]:
    """The live entries, newest last."""
    try:
        with _locked_stack(os.O_RDONLY) as (_, lines):
            return [e for e in map(Entry.parse, lines) if e and e.alive()]
    except FileNotFoundError:
        return []


def set_on_stack(entry: Entry, present: bool) -> None:
    flags = os.O_RDWR | (os.O_CREAT if present else 0)
    with _locked_stack(flags) as (fd, lines):
        lines = [line for line in lines if Entry.parse(line) != entry]
        while lines:
            top = Entry.parse(lines[-1])
            if top and top.alive():
                break
            lines.pop()
        if present:
            lines.append(entry.line())
        data = os.fsencode("".join(line + "\n" for line in lines))
        if os.pwrite(fd, data, 0) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.ftruncate(fd, len(data))


def read_line(peer: socket.socket, deadline: float) -> str:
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


def write_line(peer: socket.socket, line: str) -> None:
    peer.sendall(line.encode(errors="replace") + b"\n", socket.MSG_NOSIGNAL)


def peer_ids(peer: socket.socket) -> tuple[int, int]:
    raw = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", raw)
    return pid, uid


def default_socket() -> str:
    return os.path.expanduser("~/.gpu_pause.sock")


def gpu_pause_client(command: str,
                     socket_path: str | os.PathLike[str] | None = None,
                     timeout: float = 300) -> str:
    """Send pause, resume or status to a server, and return its reply.

    With no socket_path it goes to the current owner, the top of the stack.
    Raises OSError if there is no server, or no reply within timeout seconds.
    """
    if socket_path is None:
        stack = read_stack()
        socket_path = stack[-1].socket if stack else default_socket()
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
        if os.geteuid() not in (0, peer_ids(peer)[1]):
            raise PermissionError(f"{socket_path} belongs to another user")
        if read_line(peer, deadline) != GREETING:
            raise OSError(f"{socket_path} does not speak {GREETING}")
        write_line(peer, command)
        return read_line(peer, deadline)
