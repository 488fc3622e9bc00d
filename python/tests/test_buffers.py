import array
import ctypes
import gc
import mmap

import numpy as np
import pytest

import lamellar


@pytest.fixture(scope="module")
def world():
    with lamellar.init() as world:
        yield world


def to_self(world, data, into):
    world.send(data, 0)
    return world.recv(into, 0)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


def test_the_standard_librarys_buffers(world):
    into = array.array("d", [0] * 3)
    to_self(world, (ctypes.c_double * 3)(1, 2, 3), into)
    assert into.tolist() == [1, 2, 3]
    with mmap.mmap(-1, 4) as mapped:
        to_self(world, b"abcd", mapped)
        assert mapped[:] == b"abcd"
    text = bytearray(b"......")
    to_self(world, memoryview(b"a-b-c")[::2], memoryview(text)[1::2])
    assert text == b".a.b.c"


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack])
def test_dlpack_is_written_in_place(world, wrap):
    into = np.zeros((2, 3), "int16")
    to_self(world, wrap(np.arange(6, dtype="int16")), wrap(into))
    assert into.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_strided_dlpack(world):
    into = np.zeros(6)
    to_self(world, OnlyDLPack(np.arange(6.0)[::-2]), OnlyDLPack(into[::2]))
    assert into.tolist() == [5, 0, 3, 0, 1, 0]


@pytest.mark.parametrize("dtype", ["datetime64[s]", "U3", "longdouble", [("id", "u2"), ("weight", "f8")]])
def test_other_items_move_but_do_not_combine(world, dtype):
    data, into = np.arange(1, 4).astype(dtype), np.zeros(3, dtype)
    assert to_self(world, data, into).count == 3
    assert np.array_equal(data, into)
    with pytest.raises(TypeError, match="cannot combine"):
        world.all_reduce(data)


def test_scalars_and_unaligned_items(world):
    into = np.frombuffer(bytearray(9), "float64", offset=1)
    to_self(world, np.float64(2.5), into)
    world.all_reduce(into)
    scalar = np.zeros(())
    to_self(world, into, scalar)
    assert scalar == 2.5


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (np.zeros(2, ">f4"), ValueError, "byte order"),
        ((ctypes.c_float.__ctype_be__ * 2)(), ValueError, "byte order"),
        (np.zeros(2, object), TypeError, "Python objects"),
        (np.zeros(2, [("a", "O")]), TypeError, "Python objects"),
        ((ctypes.py_object * 2)(1, 2), TypeError, "Python objects"),
        (b"text", ValueError, "read-only"),
        (np.float64(1), ValueError, "read-only"),
        (read_only(np.zeros(2)), ValueError, "read-only"),
        (read_only(np.zeros(4))[::2], ValueError, "read-only"),
        (OnlyDLPack(read_only(np.zeros(2))), ValueError, "read-only"),
        ([1.0, 2.0], TypeError, "a list has neither the buffer protocol nor DLPack"),
        (None, TypeError, "NoneType"),
    ],
)
def test_a_wrong_buffer_is_named(world, data, error, cause):
    for call in [world.all_reduce, world.recv]:
        with pytest.raises(error, match=cause):
            call(data)


def test_other_wrong_arguments_are_named(world):
    data = np.zeros(2)
    for call, error, cause in [
        (lambda: world.all_reduce(data, "total"), ValueError, "op must be one of sum"),
        (lambda: world.all_reduce(data, "bxor"), TypeError, "cannot combine float64"),
        (lambda: world.all_gather(np.zeros(2, "float32"), data), TypeError, "float32, but `input` holds float64"),
        (lambda: world.all_gather(np.zeros(3), data), lamellar.Mismatch, "has 3 items on PE 0, but needs 2"),
        (lambda: world.broadcast(data, 1), lamellar.InvalidPe, "no PE 1"),
        (lambda: world.broadcast(data, -1), lamellar.InvalidPe, "no PE -1"),
        (lambda: world.send(data, -1), lamellar.InvalidPe, "no PE -1"),
        (lambda: world.send(data, 0, tag=-1), ValueError, "a tag must be"),
        (lambda: world.recv_object(1), lamellar.InvalidPe, "no PE 1"),
        (lambda: world.exclusive_scan(data, identity=None), TypeError, "do not fit float64"),
        (lambda: world.split(1 << 70), OverflowError, "64 bits"),
        (lambda: world.call(0, "print"), TypeError, "cannot be called"),
        (lambda: world.scatter_object([1, 2]), ValueError, "for each of 1 PEs"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    world.barrier()


def test_a_root_may_broadcast_what_it_cannot_write():
    def main(world):
        data = b"abc" if world.my_pe == 0 else bytearray(3)
        world.broadcast(data)
        return bytes(data)

    assert lamellar.run(main, 2) == [b"abc"] * 2


def test_a_background_call_keeps_its_buffer(world):
    room = bytearray(1 << 20)
    work = world.recv(room, 0, async_op=True)
    with pytest.raises(BufferError):
        room.clear()
    world.recv(np.zeros(1 << 24, "uint8"), 0, async_op=True)
    gc.collect()
    world.send(bytes([7]) * len(room), 0)
    world.send(bytes(1 << 24), 0)
    assert work.result().count == len(room) == room.count(7)
    room.clear()
