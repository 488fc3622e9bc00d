"""A distributed runtime for irregular parallel programs.

A job is a number of PEs (processing elements) that run one program. Start with `init` under a launcher, with
`run` in a script or a notebook, or with `Executor` for a pool of workers:

    def main(world):
        total = np.array([world.my_pe])
        world.all_reduce(total)
        return world.call(0, lambda x: x + 1, int(total[0]))

    assert lamellar.run(main, pes=4) == [7, 7, 7, 7]
"""

import importlib
from typing import TYPE_CHECKING

from ._actor import Actor
from ._executor import Executor
from ._futures import Future
from ._native import Received, __version__
from ._run import run
from ._team import Team
from ._world import World, init
from .errors import (
    ConfigError,
    Error,
    FileError,
    InvalidData,
    InvalidPe,
    Mismatch,
    NoQuorum,
    OutOfBounds,
    OutOfMemory,
    PeerFailed,
    RemoteError,
    Timeout,
    UnseenFailure,
)

__all__ = [
    "Actor",
    "ConfigError",
    "DistArray",
    "Error",
    "Executor",
    "FileError",
    "Future",
    "InvalidData",
    "InvalidPe",
    "Mismatch",
    "NoQuorum",
    "OutOfBounds",
    "OutOfMemory",
    "PeerFailed",
    "Received",
    "Reduced",
    "Region",
    "RemoteError",
    "Segment",
    "Team",
    "Timeout",
    "UnseenFailure",
    "World",
    "__version__",
    "init",
    "run",
]

# NumPy starts threads as it is imported, and `lamrun` must have none. So what needs it is imported on first use.
if TYPE_CHECKING:
    from ._array import DistArray
    from ._gossip import Reduced, Segment
    from ._region import Region
else:

    def __getattr__(name: str) -> object:
        module = {"DistArray": "._array", "Reduced": "._gossip", "Region": "._region", "Segment": "._gossip"}.get(name)
        if module is None:
            raise AttributeError(f"module 'lamellar' has no attribute {name!r}")
        return getattr(importlib.import_module(module, __name__), name)
