"""How the members of a process group find each other: through torch's store, which our launchers then provide."""

import importlib
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from .. import _world
from ..errors import Timeout


def _poll(is_done: Callable[[], bool], seconds: float) -> bool:
    """A store's own waits are deaf to Ctrl-C."""
    start = time.monotonic()
    while not is_done():
        if (waited := time.monotonic() - start) > seconds:
            return False
        time.sleep(min(0.05, 0.0002 + waited / 10))
    return True


class Rendezvous:
    """Gathers through a store that may hold the keys of earlier attempts, as torchrun's does after a restart.

    Agents count restarts each by itself, so attempts are told apart by random names. Each rank leaves one, and rank 0
    answers under that name with the prefix of this attempt's keys. An answer to an old name is read by nobody.
    """

    def __init__(self, store: Store, rank: int, size: int, seconds: float) -> None:
        self._store, self._rank, self._size, self._seconds = store, rank, size, seconds
        self._round = 0
        self._prefix = self._greet() if rank > 0 else uuid.uuid4().hex
        self._answered: set[bytes] = set()

    def _greet(self) -> str:
        name = uuid.uuid4().hex
        self._store.set(f"lamellar/name/{self._rank}", name)
        if not _poll(lambda: self._store.check([f"lamellar/answer/{name}"]), self._seconds):
            raise self._absent([0])
        return self._store.get(f"lamellar/answer/{name}").decode()

    def _answer(self, rank: int) -> None:
        if self._store.check([f"lamellar/name/{rank}"]):
            name = self._store.get(f"lamellar/name/{rank}")
            if name not in self._answered:
                self._answered.add(name)
                self._store.set(f"lamellar/answer/{name.decode()}", self._prefix)

    def gather(self, mine: bytes) -> list[bytes]:
        self._round += 1
        keys = [f"lamellar/{self._prefix}/{self._round}/{rank}" for rank in range(self._size)]
        # A store takes an empty value for none.
        self._store.set(keys[self._rank], b"." + mine)  # type: ignore[arg-type]

        def missing() -> list[int]:
            return [rank for rank, key in enumerate(keys) if not self._store.check([key])]

        def has_all() -> bool:
            for rank in missing() if self._rank == 0 and self._round == 1 else []:
                self._answer(rank)
            return self._store.check(keys)

        if not _poll(has_all, self._seconds):
            raise self._absent(missing())
        return [value[1:] for value in self._store.multi_get(keys)]

    def _absent(self, ranks: list[int]) -> Timeout:
        return Timeout(f"the ranks {ranks} have not joined the process group within {self._seconds:g} s")


class _Table:
    """The actor that holds an `_ActorStore`'s keys."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: bytes) -> None:
        self._values[key] = value

    def get(self, keys: list[str]) -> list[bytes | None]:
        return [self._values.get(key) for key in keys]

    def add(self, key: str, amount: int) -> int:
        total = int(self._values.get(key, 0)) + amount
        self._values[key] = str(total).encode()
        return total

    def compare_set(self, key: str, expected: bytes, desired: bytes) -> bytes:
        if self._values.get(key, b"") == expected:
            self._values[key] = desired
        return self._values.get(key, expected)

    def delete(self, key: str) -> bool:
        return self._values.pop(key, None) is not None

    def count(self) -> int:
        return len(self._values)


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


class _ActorStore(Store):
    """A store on PE 0, which needs no port."""

    def __init__(self, world: _world.World, timeout: timedelta) -> None:
        super().__init__()
        self._table = world.broadcast_object(world.actor(0, _Table) if world.my_pe == 0 else None)
        self._timeout = timeout

    def set(self, key: str, value: str | bytes) -> None:
        self._table.set(key, _as_bytes(value))

    def get(self, key: str) -> bytes:
        return self.multi_get([key])[0]

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        self.wait(keys)
        values: list[bytes] = self._table.get(list(keys))
        return values

    def check(self, keys: Sequence[str]) -> bool:
        return None not in self._table.get(list(keys))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        if not _poll(lambda: self.check(keys), (timeout or self._timeout).total_seconds()):
            raise dist.DistStoreError(f"the keys {keys} have not been set in time")

    def add(self, key: str, value: int) -> int:
        total: int = self._table.add(key, value)
        return total

    def compare_set(self, key: str, expected_value: str | bytes, desired_value: str | bytes) -> bytes:
        value: bytes = self._table.compare_set(key, _as_bytes(expected_value), _as_bytes(desired_value))
        return value

    def delete_key(self, key: str) -> bool:
        return bool(self._table.delete(key))

    def num_keys(self) -> int:
        return int(self._table.count())


_stores: list[_ActorStore] = []
"""torch keeps only the C++ half of a store."""


def register() -> None:
    """Lets `init_process_group` work without torchrun's variables: under any launcher of `init`'s, and alone."""
    handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
    from_variables = handlers["env"]

    def from_launcher(url: str, timeout: timedelta = dist.default_pg_timeout, **options: Any) -> Iterator[Any]:
        has_own_store = _world.current() is None and os.environ.get("MASTER_ADDR") and os.environ.get("RANK")
        if has_own_store or "rank=" in url or os.environ.get("TORCHELASTIC_RUN_ID"):
            yield from from_variables(url, timeout, **options)
            return
        world = _world.init_hidden()
        _stores.append(_ActorStore(world, timeout))
        # What scripts for torchrun read. They must not make a subprocess look like a rank.
        position = {"RANK": world.my_pe, "WORLD_SIZE": world.num_pes, "LOCAL_RANK": world.split_by_host().my_pe}
        os.environ.update({name: str(value) for name, value in position.items()}, LAMELLAR_LAUNCHER="none")
        yield _stores[-1], world.my_pe, world.num_pes

    handlers["env"] = from_launcher
