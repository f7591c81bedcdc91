"""A call's process that is started before its turn, to import libraries meanwhile.

Its standard input is a socket to its supervisor, and it is shown no GPU. At its
turn the supervisor sends descriptors: a file with the command and the
environment, the job's three streams, and whatever else a task inherits. It starts
afresh if the imports might have come out otherwise in that environment.
"""

from __future__ import annotations

import array
import contextlib
import fcntl
import gc
import os
import socket
import sys
from typing import Iterator

from . import _libraries
from ._cuda import cuda_has_started

# What a job is given at its start, and libraries read only when they are used.
_GIVEN_LATE = ("CUDA_VISIBLE_DEVICES", "GPURUN_", "_GPURUN_", "MASTER_PORT", "PET_", "SLURM_NTASKS")
_MOST_DESCRIPTORS = 16
_FIRST_INHERITED = 50  # clear of the numbers that scripts use


def await_turn(spool: str) -> str:
    """Returns the number of the call, once this process is its job's task."""
    before, said = _settings(_own("environ")), _capture_output()
    for name, sys.path[:] in _libraries.offered(spool):
        if not _import_harmlessly(name):
            _libraries.strike(spool, name)
            os.execve(sys.executable, _own("cmdline"), before)
    gc.freeze()  # the GPU waits for the exit too, which now passes over the libraries' objects
    command, env = _take_over()
    changed = {name for name in before.keys() | env.keys() if before.get(name) != env.get(name)}
    if not all(name.startswith(_GIVEN_LATE) for name in changed):
        os.execve(command[0], command, env)
    for name in changed - env.keys():
        os.environ.pop(name, None)
    os.environ.update({name: env[name] for name in changed & env.keys()})
    with open(said, "rb", buffering=0) as warnings:
        sys.stderr.buffer.write(warnings.readall() or b"")
        sys.stderr.flush()
    return command[command.index(spool) + 1]


def _own(what: str) -> list[str]:
    """As this process was started. Python has changed some variables since."""
    with open(f"/proc/self/{what}", "rb") as file:
        return [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]


def _settings(words: list[str]) -> dict[str, str]:
    return {name: value for name, _, value in (word.partition("=") for word in words)}


def _import_harmlessly(name: str) -> bool:
    """Whether the import has come out as it would have at this process's turn."""
    try:
        with _noting_reads() as read:
            __import__(name)
    except Exception:  # if the call meets it too, it reports it
        return False
    # A driver that has found no GPU need not admit to having started. But PyTorch,
    # which would remember that there is none, looks up this variable before it asks.
    telltales = (*_GIVEN_LATE, "PYTORCH_NVML_BASED_CUDA_CHECK")
    return not any(variable.startswith(telltales) for variable in read) and not cuda_has_started()


def _capture_output() -> int:
    """There is no log yet. The pipe never blocks, since nobody reads it for now."""
    ours, theirs = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    os.dup2(theirs, 1)
    os.dup2(theirs, 2)
    os.close(theirs)
    return ours


@contextlib.contextmanager
def _noting_reads() -> Iterator[set[str]]:
    """Yields the names of the variables that are looked up. Copying them all does not count."""
    read, plain = set(), type(os.environ)

    class Noting(plain):  # type: ignore[misc, valid-type]
        def __getitem__(self, name: str) -> str:
            read.add(name)
            value: str = super().__getitem__(name)
            return value

        def copy(self) -> dict[str, str]:
            return {name: str(plain.__getitem__(self, name)) for name in self}

        def items(self) -> object:
            return self.copy().items()

    os.environ.__class__ = Noting
    try:
        yield read
    finally:
        os.environ.__class__ = plain


def _take_over() -> tuple[list[str], dict[str, str]]:
    descriptors = array.array("i")
    with socket.socket(fileno=os.dup(0)) as supervisor:
        supervisor.setblocking(True)
        room = socket.CMSG_SPACE(_MOST_DESCRIPTORS * descriptors.itemsize)
        _, control, _, _ = supervisor.recvmsg(1, room)
    if not control:  # it is not needed after all
        os._exit(125)
    descriptors.frombytes(control[0][2])
    orders, *streams = descriptors
    for number, descriptor in enumerate(streams):
        if number < 3:
            os.dup2(descriptor, number)
        else:
            fcntl.fcntl(descriptor, fcntl.F_DUPFD, _FIRST_INHERITED)
        os.close(descriptor)
    with open(orders, "rb") as file:
        file.seek(0)
        count, *words = map(os.fsdecode, file.read().split(b"\0"))
    return words[:int(count)], _settings(words[int(count):])
