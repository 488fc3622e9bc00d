"""Pickling objects, functions and exceptions for another PE.

Whatever the receiver can import travels by name. So do the script's own functions and classes that every PE had
at the start, which then use the receiver's globals. Everything else travels by value, through cloudpickle.
"""

import contextlib
import dis
import functools
import hashlib
import io
import marshal
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from . import _native
from .errors import RemoteError

PROTOCOL = 5

Outgoing = bytes | list[_native.Buffer]
"""A pickle, or a pickle and its out-of-band buffers."""

Incoming = bytes | list[_native.Memory] | tuple[Any]
"""The same, or a small value that has been decoded already."""


def script_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def script_definitions() -> dict[str, Any]:
    """The functions and classes at the top level of the script, by name."""
    return {name: value for name, value in script_globals().items() if _script_name(value) == name}


_Cached = type(functools.cache(abs))


def _script_name(value: Any) -> str | None:
    if isinstance(value, type | FunctionType | _Cached) and value.__module__ == "__main__":
        name: str = value.__qualname__
        return name
    return None


def _look_up(name: str, definitions: Mapping[str, object]) -> object:
    first, *attributes = name.split(".")
    found = definitions.get(first)
    for attribute in attributes:
        found = getattr(found, attribute, None)
    return found


def _is_among(value: object, definitions: Mapping[str, object]) -> bool:
    name = _script_name(value)
    return name is not None and _look_up(name, definitions) is value


@functools.lru_cache(maxsize=1024)
def _assigned_global(code: CodeType) -> str | None:
    stores = (step.argval for step in dis.get_instructions(code) if step.opname == "STORE_GLOBAL")
    return next(stores, None)


class PeerPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """For a PE that runs the same program, and so has the `shared` definitions."""

    shared: Mapping[str, object]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            # cloudpickle would drop the file's name, which tracebacks and stall reports need.
            return marshal.loads, (marshal.dumps(value),)
        if _is_among(value, self.shared):
            return NotImplemented
        if isinstance(value, _Cached) and _script_name(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        if isinstance(value, FunctionType) and value.__globals__ is script_globals():
            return self.reduce_function(value, reduced)
        if isinstance(value, type) and _script_name(value) and len(reduced) == 6:
            return self.reduce_class(value, reduced)
        return reduced

    def reduce_function(self, function: FunctionType, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        if name := _assigned_global(function.__code__):
            raise pickle.PicklingError(
                f"{function.__qualname__} assigns the global {name!r}, but travels with a copy of its globals, so the"
                " change would be lost. Define it at the top level before lamellar.init(), or keep the state in an"
                " actor."
            )
        return reduced

    def reduce_class(self, cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        make, arguments, *rest, set_state = reduced
        return _own_class_or, (cls.__qualname__, make, arguments), *rest, functools.partial(_finish_copy, set_state)


def _cached(function: FunctionType, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _own_class_or(name: str, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    """Instances of a copy would not equal those of the class that the receiver's script has defined."""
    own = _look_up(name, script_globals())
    return own if isinstance(own, type) and _script_name(own) == name else make(*arguments)


def _finish_copy(set_state: Callable[[type, Any], None], cls: type, state: Any) -> None:
    if not _is_among(cls, script_globals()):
        set_state(cls, state)


class _Deferred:
    """Unpickles as `function(*arguments)`."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class WorkerPickler(PeerPickler):
    """For a new process that has not run the script. What it is sent becomes its script."""

    def reduce_function(self, function: FunctionType, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        make, (code, _, *arguments), (attributes, slots), *rest = reduced
        used = slots["__globals__"]
        if script_globals().get(function.__qualname__) is function:
            used = used | {function.__qualname__: function}
        digests = {name: _digest(value) for name, value in used.items()}
        slots = slots | {"__globals__": _Deferred(_changed_globals, used, digests)}
        return make, (code, _Deferred(script_globals), *arguments), (attributes, slots), *rest

    def reduce_class(self, cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        *rest, set_state = reduced
        return *rest, functools.partial(_define_class, set_state, _digest(cls))


def _digest(value: object) -> bytes | None:
    """Changes when `value` does. It is `None` for what a worker may always replace."""
    if isinstance(value, FunctionType | _Cached | ModuleType):
        return None
    return hashlib.blake2b(cloudpickle.dumps(value, PROTOCOL)).digest()


_digests: dict[object, bytes | None] = {}
"""In a worker: what each global and each class was when it was last sent."""


def _has_changed(key: object, digest: bytes | None) -> bool:
    last, _digests[key] = _digests.get(key), digest
    return digest is None or digest != last


def _changed_globals(sent: dict[str, Any], digests: dict[str, bytes | None]) -> dict[str, Any]:
    """Leaves out the globals that are as they were last sent, so that the worker's own changes to them last."""
    return {name: value for name, value in sent.items() if _has_changed(name, digests[name])}


def _define_class(set_state: Callable[[type, Any], None], digest: bytes | None, cls: type, state: Any) -> None:
    if _has_changed(cls, digest):
        set_state(cls, state)
    if cls.__qualname__.isidentifier():
        script_globals()[cls.__qualname__] = cls


class Codec:
    """Pickles for the PEs of one job."""

    def __init__(self, shared: Mapping[str, object], pickler: type[PeerPickler] = PeerPickler) -> None:
        self.shared = shared
        self._pickler = pickler

    def dumps(self, value: object) -> Outgoing:
        if plain := _native.encode_plain(value):
            return plain
        buffers: list[pickle.PickleBuffer] = []
        try:
            data = pickle.dumps(value, PROTOCOL, buffer_callback=buffers.append)
        except (pickle.PicklingError, AttributeError, TypeError):
            data = None
        # The standard pickler is many times quicker, but takes for granted that the receiver has all of the script.
        if data is None or data.find(b"__main__") >= 0:
            buffers.clear()
            data = self.dumps_whole(value, buffers.append)
        if not buffers:
            return data
        return [_native.Buffer(data), *(_native.Buffer(buffer.raw()) for buffer in buffers)]

    def dumps_whole(self, value: object, take_buffer: Callable[[pickle.PickleBuffer], None] | None = None) -> bytes:
        file = io.BytesIO()
        pickler = self._pickler(file, PROTOCOL, buffer_callback=take_buffer)
        pickler.shared = self.shared
        pickler.dump(value)
        return file.getvalue()

    def pack(self, error: BaseException) -> "PackedException":
        """Pickles as much of `error` as can be unpickled again."""
        summary = "".join(traceback.format_exception_only(error)).strip()
        forms = [
            error,
            # For a constructor whose parameters are not the `args`, and then for attributes that cannot travel.
            _Deferred(_rebuild, type(error), error.args, vars(error)),
            _Deferred(_rebuild, type(error), (text_of(error),), {}),
        ]
        for form in forms:
            with contextlib.suppress(Exception):
                data = self.dumps_whole(form)
                text = text_of(pickle.loads(data))
                if form is not error or text == text_of(error):
                    break
        else:
            data = pickle.dumps(RemoteError(summary))
        return PackedException(data, summary, "".join(traceback.format_exception(error)))


def loads(parcel: Incoming) -> Any:
    if isinstance(parcel, tuple):
        return parcel[0]
    if isinstance(parcel, bytes):
        return pickle.loads(parcel)
    return pickle.loads(parcel[0], buffers=parcel[1:])


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return repr(error.args)


def _rebuild(cls: type[BaseException], arguments: tuple[object, ...], attributes: dict[str, Any]) -> BaseException:
    error = cls.__new__(cls, *arguments)
    error.args = arguments
    vars(error).update(attributes)
    return error


class RemoteTraceback(Exception):
    """The cause of an exception that has come from another PE."""


class PackedException(NamedTuple):
    data: bytes
    summary: str
    traceback: str

    def unpack(self, pe: int) -> BaseException:
        error: BaseException
        try:
            error = pickle.loads(self.data)
        except Exception:
            error = RemoteError(self.summary)
        error.__cause__ = RemoteTraceback(f"on PE {pe}\n{self.traceback.rstrip()}")
        return error
