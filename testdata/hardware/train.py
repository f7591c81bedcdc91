"""train.py interrupt|term: trains with DataLoader workers, and saves when it is stopped.

The one saves on KeyboardInterrupt, and the other when its handler has seen SIGTERM.
Each rank makes the files training.RANK and saved.RANK, or resumed.RANK if it finds the first.
"""

import os
import signal
import sys
import time
from pathlib import Path

RANK = os.environ.get("RANK", "0")


def train(saver: str) -> None:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    stop = []
    if saver == "term":
        signal.signal(signal.SIGTERM, lambda number, _: stop.append(number))
    # One rank is enough on the GPU, which may be in exclusive mode.
    device = "cuda" if RANK == "0" and os.environ["GPURUN_NUM"] != "0" else "cpu"
    weights = torch.randn(8, 8, device=device)
    loader = DataLoader(TensorDataset(torch.randn(99999, 8)), num_workers=2)
    try:
        for step, (batch,) in enumerate(loader):
            weights += batch.to(device) / 1000
            if step == 3:
                Path("training." + RANK).touch()
            time.sleep(0.05)
            if stop:
                save(weights)
                return
    except KeyboardInterrupt:
        if saver == "interrupt":
            save(weights)


def save(weights: object) -> None:
    import torch

    time.sleep(1)  # in which a worker's death, or a second signal, would break in
    torch.save(weights, "saving." + RANK)
    os.rename("saving." + RANK, "saved." + RANK)


if __name__ == "__main__":
    if Path("training." + RANK).exists():
        Path("resumed." + RANK).write_text(os.environ.get("GPURUN_RESUME", ""))
    else:
        train(sys.argv[1])
