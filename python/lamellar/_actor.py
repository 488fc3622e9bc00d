"""Handles to objects that live on one PE."""

from typing import Any

from ._futures import Future
from ._job import Job


class Actor:
    """A handle to an object on one PE, from `Team.actor`. It can be pickled, and used by any PE of the job.

    `handle.method(...)` blocks, and `handle.method.submit(...)` gives a future. An actor runs one call at a time, and
    those of each caller in order. All names that do not start with an underscore are the object's.
    """

    def __init__(self, job: Job, pe: int, id: int) -> None:
        self._job, self._pe, self._id = job, pe, id

    def __getattr__(self, name: str) -> "Method":
        if name.startswith("_"):
            raise AttributeError(f"{name!r} is private, and so cannot be called through an actor's handle")
        return Method(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Actor, (self._job, self._pe, self._id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Actor) and (self._job, self._id) == (other._job, other._id)

    def __hash__(self) -> int:
        return self._id

    def __repr__(self) -> str:
        return f"<lamellar.Actor on PE {self._pe}>"


class Method:
    """One method of an actor."""

    def __init__(self, actor: Actor, name: str) -> None:
        self._actor, self._name = actor, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls it, and waits for the result."""
        actor = self._actor
        return actor._job.calls.call(actor._pe, (actor._id, self._name), args, kwargs)

    def submit(self, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Calls it, and gives a future of the result."""
        actor = self._actor
        return actor._job.calls.submit(actor._pe, (actor._id, self._name), args, kwargs)
