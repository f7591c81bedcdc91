"""Fits a line with Lightning on so many ranks, and leaves it to save when it is stopped."""
# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
import os
import sys
import time
from pathlib import Path

if os.environ.get("GPURUN_RESUME"):
    Path("resumed.0").touch()
    sys.exit()

import torch  # noqa: E402
from pytorch_lightning import LightningModule, Trainer  # noqa: E402
from pytorch_lightning.callbacks import OnExceptionCheckpoint  # noqa: E402


class Line(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, x, step):
        if step == 2:
            Path(f"ready.{self.global_rank}").touch()
        time.sleep(0.05)
        return (self.layer(x) - 3 * x).square().sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_save_checkpoint(self, checkpoint):
        time.sleep(1)  # as a large model would take, and in which a dead worker would raise


Path(f"started.{os.environ.get('LOCAL_RANK', 0)}").write_text(f"{os.getpid()}\n")
trainer = Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_progress_bar=False,
                  devices=int(sys.argv[1]), callbacks=[OnExceptionCheckpoint(".", "saved.0")])
trainer.fit(Line(), torch.utils.data.DataLoader(torch.rand(200_000, 1), num_workers=2))
