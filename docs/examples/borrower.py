"""Borrow from inside a script: pauses your newest pausable process for one block."""

import gpurun
import torch


def evaluate() -> float:
    model = torch.nn.Linear(4096, 4096).to("cuda")
    return float(model(torch.randn(64, 4096, device="cuda")).square().mean().item())


if __name__ == "__main__":
    with gpurun.gpu_pause_context():
        print("loss", evaluate())
        torch.cuda.empty_cache()  # the owner reloads when the block ends
