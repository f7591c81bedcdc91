"""The CUDA program that check.sh runs.

task.py describe         prints the number of devices, and the first one's UUID and MiB
task.py version          prints PyTorch's
task.py free             prints the MiB that are free
task.py hold MIB NAME    holds that much, and computes, from making NAME.ready until NAME.end exists
task.py allocate MIB     exits with 3 if that much cannot be had
"""

import os
import sys
from pathlib import Path

import torch

MIB = 1 << 20


def hold(mib: int, name: str) -> None:
    held = torch.ones(mib * MIB, dtype=torch.uint8, device="cuda")
    matrix = torch.randn(2048, 2048, device="cuda")
    (matrix @ matrix).sum().item()
    Path(name + ".pid").write_text(f"{os.getpid()}\n")
    Path(name + ".new").write_text(f"{torch.__version__} for CUDA {torch.version.cuda}")
    os.rename(name + ".new", name + ".ready")
    while not Path(name + ".end").exists():
        (matrix @ matrix).sum().item()
    if held.min().item() != 1 or held.max().item() != 1:
        sys.exit("the memory that was held has changed")


def main(mode: str, *args: str) -> None:
    if mode == "describe":
        device = torch.cuda.get_device_properties(0)
        print(torch.cuda.device_count(), getattr(device, "uuid", "-"), device.total_memory // MIB)
    elif mode == "version":
        print(torch.__version__)
    elif mode == "free":
        print(torch.cuda.mem_get_info()[0] // MIB)
    elif mode == "hold":
        hold(int(args[0]), args[1])
    elif mode == "allocate":
        try:
            torch.ones(int(args[0]) * MIB, dtype=torch.uint8, device="cuda")
        except RuntimeError as error:
            print(error)
            sys.exit(3 if "out of memory" in str(error) else 1)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
