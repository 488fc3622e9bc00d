"""Trains a classifier of scikit-learn's handwritten digits, with DistributedDataParallel or by gossip.

lamrun -n 4 python digits.py ddp
lamrun -n 4 --keep-going python digits.py gossip --slow 3 --kill 1
"""

import argparse
import os
import signal
import time

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from tqdm import tqdm

from lamellar.torch import Gossip

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("method", choices=["ddp", "gossip"])
parser.add_argument("--backend", default="lamellar", help="for ddp; gloo needs torchrun")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--step-seconds", type=float, default=0.002, help="a sleep in each step, as if a GPU worked")
parser.add_argument("--slow", type=int, metavar="RANK", help="a worker whose steps take ten times as long")
parser.add_argument("--kill", type=int, metavar="RANK", help="a worker that dies a fifth of the way through")
parser.add_argument("--curve", action="store_true", help="print the seconds and the accuracy every ten steps")
options = parser.parse_args()

torch.set_num_threads(1)
dist.init_process_group(options.backend)
rank, size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
images, labels = (torch.as_tensor(array) for array in load_digits(return_X_y=True))
images, order = images.float() / 16, torch.randperm(len(labels))
held_out, mine = order[:360], order[360:][rank::size]
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
torch.manual_seed(1 + rank)

trained: nn.Module = model
optimizer: torch.optim.Optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
if options.method == "ddp":
    trained = nn.parallel.DistributedDataParallel(model)
else:
    optimizer = Gossip(optimizer, model)


@torch.no_grad()
def accuracy() -> float:
    return float((model(images[held_out]).argmax(1) == labels[held_out]).float().mean())


# With gossip nobody waits for the slow worker, so it does less of the work.
steps = options.steps // 10 if rank == options.slow and options.method == "gossip" else options.steps
dist.barrier()
start = time.perf_counter()
for step in (progress := tqdm(range(steps), disable=rank > 0 or options.curve)):
    if rank == options.kill and step == steps // 5:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(options.step_seconds * (10 if rank == options.slow else 1))
    batch = mine[torch.randint(len(mine), (32,))]
    optimizer.zero_grad()
    nn.functional.cross_entropy(trained(images[batch]), labels[batch]).backward()  # type: ignore[no-untyped-call]
    optimizer.step()
    if rank == 0 and step % 10 == 0:
        progress.set_postfix(accuracy=accuracy(), refresh=False)
        if options.curve:
            print(f"{time.perf_counter() - start:.3f} {accuracy():.4f}")

if isinstance(optimizer, Gossip):
    optimizer.average()
    rank, size = optimizer.team.my_pe, optimizer.team.num_pes
if rank == 0:
    print(f"accuracy {accuracy():.3f} after {time.perf_counter() - start:.1f} s, with {size} workers")
dist.destroy_process_group()
