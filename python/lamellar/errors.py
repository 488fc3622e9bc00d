"""The exceptions of the runtime. `lamellar` exports them too."""


class Error(RuntimeError):
    """A failure of the runtime, with a message that names its cause."""

    pe: int | None = None
    """The world rank of the PE at fault, if there is one."""


class PeerFailed(Error):
    """A PE that the call needs has died, raised or shut down."""


class Mismatch(Error, ValueError):
    """PEs disagree about a collective or a transfer, or a call was made where it could never finish."""


class InvalidPe(Error, ValueError):
    """A rank is not in the team."""


class OutOfBounds(Error, IndexError):
    """An index or a range lies outside a region, an array or a segment."""


class OutOfMemory(Error, MemoryError):
    """Memory could not be had."""


class Timeout(Error, TimeoutError):
    """A time limit has passed."""


class ConfigError(Error, ValueError):
    """A setting is wrong, or the system refused something that the job needs."""


class FileError(Error):
    """A checkpoint is not there, or could not be read or written."""


class InvalidData(Error, ValueError):
    """A checkpoint is damaged, or holds something else."""


class NoQuorum(Error):
    """The network may have split, and this PE's side of it may not go on."""


class RemoteError(Error):
    """Stands for another PE's exception that could not be pickled. The message has its type and text."""


class UnseenFailure(Error):
    """A future has failed, and nothing asked for its result. The cause is its exception."""
