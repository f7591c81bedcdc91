"""Ranks add up a number, and each writes what it has seen to NAME.RANK.

    ranks.py NAME NUMBER spawn|launched|lightning [fail]
"""
# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist

name, number, how = sys.argv[1:4]


def report():
    total = torch.tensor([int(number)])
    dist.all_reduce(total)
    seen = total.item(), os.environ["CUDA_VISIBLE_DEVICES"], os.environ["MASTER_PORT"]
    Path(f"{name}.{dist.get_rank()}").write_text("sum %d on GPU %s, port %s" % seen)
    dist.barrier()


def spawned(rank):
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    subprocess.run(["gate", f"{name}-meet{rank}"], check=True)
    dist.init_process_group("gloo", rank=rank, world_size=2)
    report()
    subprocess.run(["gate", f"{name}-end{rank}"], check=True)
    if "fail" in sys.argv and rank == 1:
        raise ValueError("the loss is not a number")


def lightning():
    from pytorch_lightning import LightningModule, Trainer

    class Reporter(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def test_step(self, x, step):
            report()

    trainer = Trainer(accelerator="cpu", devices=2, logger=False, enable_progress_bar=False)
    trainer.test(Reporter(), torch.utils.data.DataLoader(torch.rand(2, 1)), verbose=False)


if __name__ == "__main__":
    if how == "spawn":
        torch.multiprocessing.spawn(spawned, nprocs=2)
    elif how == "lightning":
        lightning()
    else:
        dist.init_process_group("gloo")
        report()
