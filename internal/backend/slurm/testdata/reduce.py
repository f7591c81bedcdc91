"""Sums the ranks' numbers with an all-reduce, by hand under torchrun or in Lightning."""
# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
import sys

import torch
import torch.distributed as dist


def report():
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    sys.stdout.write(f"rank {dist.get_rank()} of {dist.get_world_size()} has {total.item()}\n")


def with_lightning(nodes, devices):
    from pytorch_lightning import LightningModule, Trainer

    class Line(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, x, step):
            report()
            return self.layer(x).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = Trainer(accelerator="cpu", num_nodes=nodes, devices=devices, max_steps=1,
                      logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(Line(), torch.utils.data.DataLoader(torch.rand(8, 1)))


if len(sys.argv) > 1:
    with_lightning(*map(int, sys.argv[1:]))
else:
    dist.init_process_group("gloo")
    report()
    dist.destroy_process_group()
