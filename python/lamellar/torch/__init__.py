"""PyTorch on Lamellar. Importing this registers the backend "lamellar" with `torch.distributed`.

dist.init_process_group("lamellar")           # in place of "gloo"
optimizer = lamellar.torch.Gossip(optimizer)  # in place of DistributedDataParallel
"""

import torch.distributed as dist

from . import _rendezvous
from ._group import BACKEND, create
from ._optimizer import Gossip

__all__ = ["Gossip"]

if not hasattr(dist.Backend, BACKEND.upper()):
    dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=["cpu", "cuda"])
    _rendezvous.register()
