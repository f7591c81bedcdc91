"""The libraries that a call's process imports while it waits for its GPUs.

The caller offers those that it has imported itself, each as a file in the
spool's libraries/ that holds its sys.path. One is struck off when a call has
done without it, or when importing it has asked about GPUs.
"""

from __future__ import annotations

import contextlib
import os
import sys

# Slow to import, and known to leave the GPU alone meanwhile.
_HEAVY = ("numpy", "scipy", "pandas", "sklearn", "torch", "torchvision", "torchaudio", "jax",
          "flax", "tensorflow", "lightning", "pytorch_lightning", "transformers", "datasets",
          "hydra")

# These patch other libraries, or refuse to be imported after them.
_MUST_COME_FIRST = {"comet_ml", "cudf", "eventlet", "gevent", "isaacgym", "isaacsim", "unsloth"}


def offer(spool: str, path: list[str]) -> bool:
    """Returns whether there is any."""
    if any(name in sys.modules for name in _MUST_COME_FIRST):
        return False
    names = [name for name in _HEAVY if name in sys.modules]
    for name in names:
        with contextlib.suppress(OSError):  # calls will only be slower
            partial = f"{spool}/partial/{name}"
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(b"\0".join(map(os.fsencode, path)))
            os.rename(partial, f"{spool}/libraries/{name}")
    return bool(names)


def offered(spool: str) -> list[tuple[str, list[str]]]:
    """Each one's name, and the sys.path on which it was found."""
    found = []
    for name in _HEAVY:
        path = f"{spool}/libraries/{name}"
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            found.append((name, [os.fsdecode(entry) for entry in file.read().split(b"\0")]))
    return found


def strike(spool: str, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{spool}/libraries/{name}")


def strike_unused(spool: str) -> None:
    with contextlib.suppress(OSError):
        for name in set(os.listdir(f"{spool}/libraries")) - sys.modules.keys():
            strike(spool, name)
