"""Teams: transfers, remote calls, new teams, and the constructors of what a team shares."""

import operator
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from . import _native
from ._actor import Actor, Method
from ._calls import CREATE, END
from ._collectives import Work
from ._futures import Future
from ._job import Job
from ._objects import ObjectCollectives
from ._pickling import loads
from ._staging import ArrayLike, empty_like, prepare

if TYPE_CHECKING:
    from ._array import DistArray
    from ._dtypes import DTypeLike
    from ._gossip import Combine, Segment
    from ._region import Region

P = ParamSpec("P")
T = TypeVar("T")


def _check_callable(function: object) -> None:
    if not callable(function):
        raise TypeError(f"a {type(function).__name__} cannot be called")


class Team(ObjectCollectives):
    """Some PEs, ranked from 0. It can be pickled for any of its members.

    Every member must make the same collective calls in the same order. Buffers are anything with the buffer protocol
    or DLPack, of any shape, and count as their items in row-major order. An `op` is "sum", "product", "min", "max",
    "avg", "band", "bor" or "bxor". With `async_op=True` a call gives a `Future`, and its buffers must be left alone
    until that is done.
    """

    def __repr__(self) -> str:
        return f"<lamellar.{type(self).__name__}: PE {self.my_pe} of {self.num_pes}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_team, (self._job, self._native.id)

    def to_world(self, rank: int) -> int:
        """The world rank of a member."""
        return self._native.to_world(self._rank(rank))

    def rank_of(self, pe: int) -> int | None:
        """The rank here of the PE with the world rank `pe`, if it is a member."""
        return self._native.rank_of(pe)

    def has_failed(self, rank: int) -> bool:
        """Whether a member is known here to have failed or left."""
        return self._native.has_failed(self._rank(rank))

    def send(self, data: ArrayLike, dst: int, tag: int = 0, async_op: bool = False) -> Work:
        """Sends `data` for a `recv` with the same `tag`. A long send waits for its receive."""
        if not async_op and self._native.try_send(data, dst, tag):
            return None
        staged = prepare(data, "data")
        call = self._block_call(staged, empty_like(staged))
        return call.run(lambda read, _, background: self._native.send(read, dst, tag, background), async_op)

    def recv(
        self, data: ArrayLike, src: int | None = None, tag: int = 0, async_op: bool = False
    ) -> _native.Received | Any:
        """Receives into the start of `data`, from `src` or else from any member. Gives the sender and the count."""
        if not async_op and (received := self._native.try_recv(data, src, tag)) is not None:
            return received
        staged = prepare(data, "data", is_read=False, is_written=True)
        call = self._block_call(empty_like(staged), staged, is_receive=True)
        return call.run(lambda _, room, background: self._native.recv(room, src, tag, background), async_op)

    def send_object(self, obj: object, dst: int, tag: int = 0, async_op: bool = False) -> Work:
        """Sends `obj` for a `recv_object` with the same `tag`."""
        if not async_op and self._native.try_send_object(obj, dst, tag):
            return None
        outcome = self._native.send_object(self._job.codec.dumps(obj), dst, tag, async_op)
        return self._job.operations.track(outcome) if async_op else None

    def recv_object(
        self, src: int | None = None, tag: int = 0, async_op: bool = False, with_source: bool = False
    ) -> Any:
        """Gives an object from `src`, or else from any member. `with_source` makes that `(object, rank)`."""
        outcome = self._native.recv_object(src, tag, async_op)
        if async_op:
            convert = _object_and_source if with_source else _object_alone
            return self._job.operations.track(outcome, convert, is_awaited=False)
        return _object_and_source(outcome) if with_source else loads(outcome[0])

    def _source(self, src: int | None) -> int | None:
        return None if src is None else self._rank(src)

    def call(self, pe: int, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `function` on the member `pe`, and gives its result or raises its exception.

        It runs on a thread beside that PE's program. Each caller's calls to one PE start in order.
        """
        _check_callable(function)
        result: T = self._job.calls.call(self.to_world(pe), function, args, kwargs)
        return result

    def submit(self, pe: int, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """As `call`, and gives a future. The arguments have been copied when this returns."""
        _check_callable(function)
        return self._job.calls.submit(self.to_world(pe), function, args, kwargs)

    def actor(self, pe: int, factory: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Actor:
        """Makes `factory(*args, **kwargs)` on the member `pe`, where it lives until `end_actor` or the job's end."""
        _check_callable(factory)
        actor = Actor(self._job, self.to_world(pe), self._job.calls.new_actor_id())
        Method(actor, CREATE)(factory, *args, **kwargs)
        return actor

    def end_actor(self, actor: Actor) -> None:
        """Drops an actor's object, after this caller's earlier calls. Later calls raise `Mismatch`."""
        Method(actor, END)()

    def split(self, color: int, key: int = 0) -> "Team":
        """Makes a team of the members with the same `color`, ranked by `key` and then as here. Collective."""
        with self._checking:
            color, key = operator.index(color), operator.index(key)
            if max(abs(color), abs(key)) >= 1 << 63:
                raise OverflowError("`color` and `key` must fit 64 bits")
        return Team(self._job, self._native.split(color, key))

    def split_by_host(self) -> "Team":
        """Makes a team of the members on each host. Collective."""
        return Team(self._job, self._native.split_by_host())

    def subteam(self, pes: Iterable[int]) -> "Team | None":
        """Makes a team of the members `pes`, in that order. The others get `None`. Collective."""
        with self._checking:
            ranks = [self._rank(pe) for pe in pes]
        native = self._native.subteam(ranks)
        return None if native is None else Team(self._job, native)

    def shrink(self) -> "Team":
        """Makes a team of the members that are alive. Collective among those, however earlier calls have failed."""
        return Team(self._job, self._native.shrink())

    def region(self, length: int, dtype: "DTypeLike" = "float64") -> "Region":
        """Makes `length` zeroed items on each member, which any member can put to, get and update. Collective."""
        from ._region import Region

        return Region._make(self, length, dtype)

    def array(self, length: int, dtype: "DTypeLike" = "float64", distribution: str | int = "block") -> "DistArray":
        """Makes `length` zeroed elements in all. Collective.

        The `distribution` is "block", "cyclic", or the length of the runs that go to each member in turn.
        """
        from ._array import DistArray

        return DistArray._make(self, length, dtype, distribution)

    def array_from_local(self, items: ArrayLike) -> "DistArray":
        """Joins copies of the members' `items`, of any lengths, in rank order. Collective."""
        from ._array import DistArray

        return DistArray._join(self, items)

    def load_array(self, path: str | os.PathLike[str], distribution: str | int = "block") -> "DistArray":
        """Loads the array that any number of PEs have saved in the folder `path`. Collective."""
        from ._array import DistArray

        return DistArray._load(self, path, distribution)

    def has_checkpoint(self, path: str | os.PathLike[str]) -> bool:
        """Whether a checkpoint has been saved in the folder `path`. Collective."""
        with self._checking:
            path = os.fsdecode(path)
        return _native.Array.describe(self._native, path) is not None

    def gossip(
        self,
        length: int,
        dtype: "DTypeLike" = "float32",
        graph: str | Iterable[tuple[int, int]] = "halton",
        mode: str = "asynchronous",
        reduction: "str | Combine" = "average_with_own",
        *,
        degree: int = 2,
        seed: int = 0,
        server: int = 0,
        source: int = 0,
        device: Any = None,
    ) -> "Segment":
        """Makes a segment, for averaging vectors over a graph with no barrier. Collective.

        The `graph` is "all_to_all", "ring", "exponential", "halton", "random" (with `degree` and `seed`),
        "parameter_server" (with `server`), "one_to_all" (with `source`), "none", or pairs of source and target.
        The `mode` is "asynchronous", "notify" or "acknowledged". The `reduction` is "average_with_own", "average",
        "sum", or a function `(part, values, source)` that changes the `part` of the vector that a push covers.
        With a torch `device`, the vector is a tensor there.
        """
        from ._gossip import Segment

        center = server if graph == "parameter_server" else source
        return Segment(self, length, dtype, graph, mode, reduction, (degree, seed, center), device)


def _object_alone(received: tuple[Any, int]) -> Any:
    return loads(received[0])


def _object_and_source(received: tuple[Any, int]) -> tuple[Any, int]:
    return loads(received[0]), received[1]


def _find_team(job: Job, id: int) -> Team:
    return job.world if id == 0 else Team(job, job.native.find(id))
