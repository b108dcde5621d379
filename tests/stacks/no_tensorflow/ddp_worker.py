"""One of two ranks on loopback: `ddp_worker.py RANK FOLDER`. It prints what became of each scenario as JSON."""

import contextlib
import datetime
import itertools
import json
import sys
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

import tfnan
from tfnan.backends.torch.store import Store
from tfnan.backends.torch.torch_run import TorchRun

RANK, STEPS = int(sys.argv[1]), 16


class Radius(nn.Module):
    def forward(self, h):
        return torch.sqrt(h.square().sum(-1, keepdim=True))


def train(x, inside, wrap=nn.parallel.DistributedDataParallel, **options):
    torch.manual_seed(0)
    model = wrap(nn.Sequential(*inside()))
    torch.manual_seed(RANK)
    optimizer = torch.optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = (model(x) - 1).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    guard = tfnan.guard(step, [model, optimizer], **options) if options else contextlib.nullcontext(step)
    outcome = {"raised": False}
    try:
        with guard as guarded:
            for outcome["last"], batch in enumerate(x):
                guarded(batch)
                if not RANK:
                    torch.save(model.state_dict(), "model.pt")
                dist.barrier()
                if getattr(guarded, "stopped", False):
                    break
    except tfnan.DivergenceError:
        outcome["raised"] = True
    outcome["reports"] = [{**each.to_dict(), "text": str(each)} for each in getattr(guard, "reports", ())]
    outcome["warnings"] = [each.message for each in getattr(guard, "warnings", ())]
    weights = [getattr(each, "to_local", each.detach)() for each in model.parameters()]
    return {**outcome, "weights": [each.tolist() for each in weights]}


def normalized():
    return nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 1)


def rooted():
    return nn.Linear(4, 6, bias=False), nn.Dropout(0.1), Radius()


def embedded():
    return nn.Embedding(10, 3), nn.Linear(3, 1)


def planted(x, value, *places):
    x = x.clone()
    for rank, step, row in places:
        if rank == RANK:
            x[step, row] = value
    return x


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    return fully_shard(model)


def with_a_bug(x, rank, owner, name):
    """From its fifth call on, on one rank."""
    calls, own = itertools.count(), getattr(owner, name)

    def broken(*args):
        if rank == RANK and next(calls) >= 4:
            raise RuntimeError("a bug in tfnan")
        return own(*args)

    with mock.patch.object(owner, name, broken):
        return train(x, normalized, on_divergence="raise")


dist.init_process_group("gloo", f"file://{sys.argv[2]}/meet", datetime.timedelta(seconds=60), 2, RANK)
x = torch.randn(STEPS, 8, 4, generator=torch.Generator().manual_seed(RANK))
ids = torch.randint(10, (STEPS, 8, 2), generator=torch.Generator().manual_seed(RANK))
results = {
    "plain": train(x, normalized),
    "healthy": train(x, normalized, on_divergence="raise", snapshot_every=5),
    "clean": train(x[[step for step in range(STEPS) if step not in (3, 9)]], normalized),
    "recovered": train(planted(x, torch.nan, (1, 3, 2), (0, 9, 5)), normalized, on_divergence="recover"),
    "singular": train(planted(x, 0, (1, 7, 4)), rooted, on_divergence="raise"),
    "id": train(planted(ids, 12, (1, 5, 6)), embedded, on_divergence="stop"),
    "sharded": train(planted(x, torch.nan, (1, 4, 0)), rooted, sharded, on_divergence="stop"),
    "bugs": [
        with_a_bug(x, rank, *place)
        for rank in (0, 1)
        for place in (
            (TorchRun, "kept"),
            (Store, "begin_turn"),
            (Store, "before_step"),
            (Store, "after_step"),
            (Store, "end_turn"),
        )
    ],
}
print(json.dumps(results))
dist.destroy_process_group()
