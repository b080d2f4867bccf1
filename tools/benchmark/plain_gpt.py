"""nanoGPT's two recipes for Tiny Shakespeare, as a plain PyTorch loop: plain_gpt.py TEXT DEVICE.

On the CPU it scores the test split once, at the end. On a GPU it stops at the first score of 1.47.
"""

import json
import math
import statistics
import sys
import time
from pathlib import Path

import torch
from torch import nn
from workloads import GPT, loss

#: Context, layers, heads, width, dropout, batch and steps.
RECIPES = {"cpu": (64, 4, 4, 128, 0.0, 12, 2000), "cuda": (256, 6, 6, 384, 0.2, 64, 5000)}
WARM_UP, SCORED_EVERY, GOAL = 100, 250, 1.47


def model_for(vocabulary, context, layers, heads, width, dropout):
    model = GPT(vocabulary, context, layers, heads, width, dropout)
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear | nn.LayerNorm):
            module.bias = None
        if isinstance(module, nn.Linear | nn.Embedding):
            is_residual = name.endswith((".out", ".down"))
            nn.init.normal_(module.weight, std=0.02 / (math.sqrt(2 * layers) if is_residual else 1))
    return model


@torch.no_grad()
def score(model, ids, context):
    """Every character of `ids` but the first, once."""
    pairs = torch.stack([ids[:-1], ids[1:]])
    whole = pairs.shape[1] // context * context
    batches = [*pairs[:, :whole].view(2, -1, context).split(64, 1), pairs[:, None, whole:]]
    model.eval()
    total = sum(loss(model, each).item() * each[1].numel() for each in batches if each.numel())
    model.train()
    return total / pairs.shape[1]


def train(text, device):
    *sizes, batch_size, steps = RECIPES[device]
    context, is_gpu, letters = sizes[0], device == "cuda", sorted(set(text))
    numbers = {letter: number for number, letter in enumerate(letters)}
    ids = torch.tensor([numbers[letter] for letter in text], device=device)
    windows, test = ids[: int(0.9 * len(ids))].unfold(0, context + 1, 1), ids[int(0.9 * len(ids)) :]
    torch.manual_seed(1337)
    model = model_for(len(letters), *sizes).to(device)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == dims], "weight_decay": decay}
        for dims, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=is_gpu or None)
    compiled, stretches, began = torch.compile(model) if is_gpu else model, [], time.perf_counter()
    for step in range(steps):
        cosine = 0.55 + 0.45 * math.cos(math.pi * (step - WARM_UP) / (steps - WARM_UP))
        for group in optimizer.param_groups:
            group["lr"] = 1e-3 * ((step + 1) / (WARM_UP + 1) if step < WARM_UP else cosine)
        rows = windows[torch.randint(len(windows), (batch_size,), device=device)]
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=is_gpu):
            mean = loss(compiled, (rows[:, :-1], rows[:, 1:]))
        mean.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if is_gpu and (step + 1) % SCORED_EVERY == 0:
            torch.cuda.synchronize()
            stretches.append(time.perf_counter() - began)
            if score(model, test, context) <= GOAL:
                break
            began = time.perf_counter()
    # By the median stretch, so that compiling isn't counted.
    seconds = len(stretches) * statistics.median(stretches) if stretches else None
    return {"loss": score(model, test, context), "training_seconds": seconds}


if __name__ == "__main__":
    print(json.dumps(train(Path(sys.argv[1]).read_text(encoding="utf-8"), sys.argv[2])))
