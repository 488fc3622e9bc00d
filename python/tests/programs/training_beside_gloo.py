"""Trains a model with DDP and with FSDP2, on our backend and on gloo, and compares the weights. Takes the device."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import lamellar.torch  # noqa: F401

DEVICE = sys.argv[1]


def ddp(model):
    return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.001)


def fsdp(model):
    mesh = init_device_mesh(DEVICE, (dist.get_world_size(),))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def train(wrap, steps):
    torch.manual_seed(0)
    data = TensorDataset(inputs := torch.randn(steps * 8 * dist.get_world_size(), 20), inputs[:, :5].argmax(1))
    model = wrap(nn.Sequential(nn.Linear(20, 33), nn.BatchNorm1d(33), nn.Tanh(), nn.Linear(33, 5)).to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    loader = DataLoader(data, 8, sampler=DistributedSampler(data), num_workers=2, multiprocessing_context="fork")
    losses = []
    for batch, labels in loader:
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(model(batch.to(DEVICE)), labels.to(DEVICE)))
        losses[-1].backward()
        optimizer.step()
    assert len(losses) == steps and sum(losses[-10:]) < 0.8 * sum(losses[:10])
    return [it.to_local() if hasattr(it, "to_local") else it for it in model.state_dict().values()]


store, rank, size = next(dist.rendezvous("env://"))
weights = []
# gloo goes first, since its threads can abort an exit that follows their last call.
for backend in ("gloo", "lamellar"):
    dist.init_process_group(backend, store=dist.PrefixStore(backend, store), rank=rank, world_size=size)
    weights.append((train(ddp, 200), train(fsdp, 60)))
    dist.destroy_process_group()
torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)
print("agree")
