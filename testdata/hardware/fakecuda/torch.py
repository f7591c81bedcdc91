"""Gives PyTorch a CUDA that lives on the fake driver, for the test of the hardware check.

With this directory on PYTHONPATH, `import torch` loads the real PyTorch if there is one, and
keeps its "cuda" tensors on the CPU. Otherwise it gives the little that task.py needs.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import time
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

MIB = 1 << 20
CONTEXT_MIB = 500
SCENARIO = Path(os.environ["FAKE_GPUS"])
VISIBLE = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]


def device() -> SimpleNamespace:
    answers = importlib.import_module("scenario").answers_in(subprocess.check_output(
        [sys.executable, str(Path(__file__).parent.parent / "nvml.py")], text=True).splitlines())
    calls = next(calls for name, calls in answers.items()
                 if VISIBLE[0] in (name, calls.get("DeviceGetUUID", (0, ""))[1]))
    status, fabric = calls["DeviceGetGpuFabricInfo"][1]
    if status or fabric in (1, 2):
        raise RuntimeError("Error 802: system not yet initialized")
    total, _, free, _ = calls["DeviceGetMemoryInfo_v2"][1]
    return SimpleNamespace(uuid=calls["DeviceGetUUID"][1][4:], total_memory=total, free=free)


@lru_cache
def context() -> str:
    """Return how this process's lines in the scenario begin."""
    gpu = VISIBLE[0]
    if pipes := os.environ.get("CUDA_MPS_PIPE_DIRECTORY"):
        Path(pipes, f"client.{os.getpid()}").touch()
        gpu = os.environ["GPURUN_UUIDS"]
    if states := os.environ.get("FAKE_CHECKPOINT_DIR"):
        Path(states, str(os.getpid())).write_text("running\n")
    return f"process {gpu} {os.getpid()} "


held: list[int] = []


def hold(mib: int) -> None:
    limit = os.environ.get("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "").partition("=")[2]
    if limit and mib > int(limit.rstrip("MB")):
        raise RuntimeError("CUDA out of memory")
    _, capped, fraction = os.environ.get("PYTORCH_ALLOC_CONF", "").partition("memory_fraction:")
    if capped and mib * MIB > float(fraction) * device().total_memory:
        raise RuntimeError("CUDA out of memory")
    if held:
        lines = SCENARIO.read_text().splitlines(keepends=True)
        new = SCENARIO.with_suffix(f".{os.getpid()}")
        lines = [line for line in lines if not line.startswith(context())]
        new.write_text("".join(lines) + f"{context()}{CONTEXT_MIB + mib}\n")
        new.replace(SCENARIO)
    else:
        with SCENARIO.open("a") as scenario:
            scenario.write(f"{context()}{CONTEXT_MIB + mib}\n")
    held[:] = [mib]


class Ones:
    """What stands in for a tensor without PyTorch."""

    def __matmul__(self, _: Ones) -> Ones:
        time.sleep(0.05)
        return self

    def sum(self) -> Ones:
        return self

    min = max = sum

    def item(self) -> int:
        return 1


def shrink(sizes: tuple[int, ...]) -> list[int]:
    """The examples' layers are too wide for a CPU."""
    return [8 if size in (1024, 8192) else size for size in sizes]


def keep_on_cpu(torch: Any) -> Callable[..., Any]:
    tensor_to, module_to, linear = torch.Tensor.to, torch.nn.Module.to, torch.nn.Linear

    def move(module: Any, to: str) -> Any:
        hold(1024 if to == "cuda" else 0)
        return module_to(module, "cpu")

    def copy(tensor: Any, *to: object, **options: object) -> Any:
        return tensor if to == ("cuda",) else tensor_to(tensor, *to, **options)

    torch.Tensor.to = copy
    torch.nn.Module.to = move
    torch.nn.Linear = lambda *sizes: linear(*shrink(sizes))
    real: Callable[..., Any] = torch.randn
    return real


def load() -> Any:
    os.environ["OMP_NUM_THREADS"] = "1"
    sys.path[:] = [path for path in sys.path if path != str(Path(__file__).parent)]
    del sys.modules["torch"]
    try:
        torch: Any = importlib.import_module("torch")
        real_randn = keep_on_cpu(torch)
    except ImportError:
        torch = SimpleNamespace(__version__="2.10.fake", version=SimpleNamespace(cuda=None),
                                uint8=None, cuda=SimpleNamespace(), __spec__=None, ones=None)
    real_ones = torch.ones

    def randn(*sizes: int, device: str = "cpu") -> Any:
        if device == "cuda" and not held:
            hold(0)
        return Ones() if sizes == (2048, 2048) else real_randn(*shrink(sizes))

    def ones(*sizes: int, **options: Any) -> Any:
        if options.get("device") != "cuda":
            return real_ones(*sizes, **options)
        hold(sizes[0] // MIB)
        return Ones()

    torch.randn, torch.ones = randn, ones
    torch.cuda.device_count = lambda: len(VISIBLE)
    torch.cuda.get_device_properties = lambda _: device()
    torch.cuda.mem_get_info = lambda: (device().free, device().total_memory)
    return torch


sys.modules["torch"] = load()
