"""Two ranks under Lightning Fabric, which passes no signal on. Each needs its own SIGTERM."""
# mypy: allow-untyped-defs, allow-untyped-calls
import os
import signal
import sys
import time
from pathlib import Path

if os.environ.get("GPURUN_RESUME"):
    Path("resumed.0").touch()
    sys.exit()

from lightning_fabric import Fabric  # noqa: E402

fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
signals = Path(f"signals.{fabric.global_rank}")


def hear(*_):
    with signals.open("a") as file:
        print(os.getpid(), file=file)


signal.signal(signal.SIGTERM, hear)
while not signals.exists():
    Path(f"ready.{fabric.global_rank}").touch()
    time.sleep(0.05)
fabric.barrier()
Path(f"saved.{fabric.global_rank}.ckpt").touch()
