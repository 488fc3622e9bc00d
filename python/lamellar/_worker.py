"""The program of a process that `run` or `Executor` has started."""

import contextlib
import os
import pickle
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any

from . import _endings, _native, _world
from ._job import Job, join
from ._pickling import Codec, script_globals
from ._workers import Report, Setup
from .errors import PeerFailed

_job: Job | None = None
_last_loaded: dict[bytes, Any] = {}


def main() -> None:
    parent = Connection(os.dup(int(sys.argv[1])))
    # The copy is closed in any program that this one starts.
    os.close(int(sys.argv[1]))
    _native.end_with_parent(int(sys.argv[2]))
    own_pid = os.getpid()
    setup: Setup = parent.recv()
    sys.argv = setup.argv
    _world.write_by_line()
    # The parent has whatever this process's script gets, since that all comes from there.
    codec = Codec(script_globals())

    def gather(mine: bytes) -> list[bytes]:
        parent.send(Report("gather", mine))
        gathered: list[bytes] = parent.recv()
        return gathered

    try:
        function, args = pickle.loads(setup.work)
        if setup.role == "serve":
            # Ctrl-C is for the parent. Ignoring the signal would pass that on to a task's own children.
            signal.signal(signal.SIGINT, lambda *_: None)
            if function is not None:
                function(*args)
            _serve(join(setup.backend, setup.position, gather, stalls=False))
            return
        result = _run(_world.begin(join(setup.backend, setup.position, gather)), function, args, codec)
        if os.getpid() == own_pid:
            parent.send(Report("returned", result))
    except BaseException as error:
        if os.getpid() != own_pid:
            raise
        # Reported first, so that the parent hears of the cause before any other PE can fail of it.
        parent.send(Report("raised", codec.pack(error)))
        if _job is not None:
            _job.abandon(_endings.reason_for(error))
        sys.exit(1)


def _run(world: _world.World, function: Any, args: tuple[Any, ...], codec: Codec) -> bytes:
    global _job
    _job = world._job
    # A `with lamellar.init()` in the function must not end the job.
    world.__enter__()
    try:
        result = function(world, *args)
    except SystemExit as error:
        if not _endings.is_clean_exit(error):
            raise
        result = None
    pickled = codec.dumps_whole(result)
    # The parent knows of any PE that has failed, and a survivor's result is still good.
    with contextlib.suppress(PeerFailed):
        world.shutdown()
    return pickled


def _serve(native: _native.Job) -> None:
    global _job
    _job = Job(native, {})
    _job.codec.shared = script_globals()
    # On the main thread, where tasks may set signal handlers.
    _job.calls.serve()
    _job.abandon("has been shut down")


def load_once(token: bytes, data: memoryview) -> Any:
    """Unpickles `data`, unless the last call had the same `token`."""
    if token not in _last_loaded:
        _last_loaded.clear()
        _last_loaded[token] = pickle.loads(data)
    return _last_loaded[token]


def stop() -> None:
    """An executor's last call to a worker."""
    assert _job is not None
    _job.native.stop_serving()
