"""Trains a small GPT on Python's own documentation, in a run that survives being killed.

    python examples/gpt.py runs/gpt
    torchrun --standalone --nproc-per-node 2 examples/gpt.py runs/gpt [--shard]

Stop it at any moment and start it again: it ends with the same bits as if it had never stopped.
Meanwhile, try `waypost status runs/gpt`.
"""

import argparse
import math
import os
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

import waypost

CONTEXT = 32


class GPT(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 256, bias=False)
        self.head.weight = self.tokens.weight
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        hidden = self.tokens(text) + self.positions.weight
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        logits: torch.Tensor = self.head(self.norm(hidden))
        return logits


def loss_on(model: nn.Module, text: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    batch = text[starts[:, None] + torch.arange(CONTEXT + 1)]
    return functional.cross_entropy(model(batch[:, :-1]).transpose(1, 2), batch[:, 1:])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("directory")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--width", type=int, default=96)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--shard", action="store_true", help="Use FSDP2 in place of DDP.")
    options = parser.parse_args()

    text = torch.tensor(list("".join(topics.values()).encode()))
    training, held_out = text[:-5000], text[-5000:]
    torch.manual_seed(0)
    model: nn.Module = GPT(options.width, options.layers)
    rank = int(os.environ.get("RANK", "0"))
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        if options.shard:
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.fsdp import fully_shard

            fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
        else:
            model = nn.parallel.DistributedDataParallel(model)
    torch.manual_seed(1 + rank)  # Each rank draws its own batches.
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: (1 + math.cos(math.pi * step / options.steps)) / 2
    )

    keep = waypost.CheckpointConfig(
        num_to_keep=1,
        checkpoint_score_attribute="val_loss",
        checkpoint_score_order="min",
        keep_last=2,
        keep_every=500,
    )
    with waypost.CheckpointManager(options.directory, keep) as run:
        run.track(model=model, optimizer=optimizer, schedule=schedule)
        for step in run.steps(options.steps):
            loss = loss_on(model, training, torch.randint(len(training) - CONTEXT, (8,)))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            metrics = {"loss": loss.item()}
            if (step + 1) % 50 == 0:
                model.eval()
                with torch.no_grad():
                    starts = torch.arange(0, len(held_out) - CONTEXT, 8 * CONTEXT)
                    metrics["val_loss"] = loss_on(model, held_out, starts).item()
                model.train()
            run.report(metrics)

    if rank == 0 and (best := run.best()):
        print(f"The best checkpoint is from step {best.step}: {best.path}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
