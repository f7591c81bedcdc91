"""Stop and resume: gpurun -d --preemptible python resumable.py [STEPS]"""

import sys

import gpurun
import torch
from torch.utils.data import DataLoader, TensorDataset


def train(steps: int) -> None:
    gpurun.install()
    model = torch.nn.Linear(1024, 1024).to("cuda")
    optimizer = torch.optim.Adam(model.parameters())
    data = TensorDataset(torch.randn(4096, 1024))
    loader = DataLoader(data, batch_size=64, num_workers=2)

    step = 0
    if path := gpurun.latest_checkpoint("checkpoints", "*.pt"):
        saved = torch.load(path)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        step = saved["step"]
    print("starting at step", step, flush=True)

    while step < steps:
        for (batch,) in loader:
            optimizer.zero_grad()
            model(batch.to("cuda")).square().mean().backward()
            optimizer.step()
            step += 1
            last = gpurun.should_stop() or step == steps
            if last or step % 1000 == 0:
                saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                with gpurun.atomic_path("checkpoints/last.pt") as temporary:
                    torch.save({**saved, "step": step}, temporary)
                print("saved step", step, flush=True)
            if last:
                return


if __name__ == "__main__":
    train(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
