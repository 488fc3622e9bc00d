import threading

import numpy as np
import pytest

import lamellar


def test_receives_match_by_source_and_tag():
    def main(world):
        if world.my_pe > 0:
            world.send(np.full(world.my_pe, world.my_pe), 0, tag=7)
            world.send(np.array([-world.my_pe]), 0)
            return None
        room = np.zeros(4, int)
        assert world.recv(room, 2) == 2 and room[0] == -2
        assert world.recv(room, src=1).count == 1 and room[0] == -1
        seen = [world.recv(room, tag=7) for _ in range(2)]
        return sorted((received.source, received.count, [0, 1, 2][received]) for received in seen)

    assert lamellar.run(main, 3)[0] == [(1, 1, 1), (2, 2, 2)]


def test_a_long_exchange():
    def main(world):
        other, room = 1 - world.my_pe, np.zeros((1000, 2000))
        work = world.send(np.full(1_000_000, world.my_pe + 1.0), other, async_op=True)
        world.recv(room[:, ::2], other)
        work.wait()
        return room[:, ::2].min(), room[:, 1::2].max()

    assert lamellar.run(main, 2) == [(2, 0), (1, 0)]


def test_a_receive_of_another_kind_is_named():
    def main(world):
        for _ in range(3):
            world.send(np.zeros(4, "float32"), 0)
        world.send_object(1, 0)
        for receive, cause in [
            (lambda: world.recv(np.zeros(4, "int32")), "4 × float32 with tag 0, but the receive is for int32"),
            (lambda: world.recv(np.zeros(3, "float32")), "sent 4 items with tag 0, but the receive buffer holds 3"),
            (world.recv_object, "the receive is for an object"),
            (lambda: world.recv(bytearray(99)), "bytes of an object"),
        ]:
            with pytest.raises(lamellar.Mismatch, match=cause):
                receive()

    lamellar.run(main, 1)


def test_objects_arrive_as_they_were():
    def main(world):
        shared, cycle = [1], []
        cycle.append(cycle)
        values = [None, True, -(1 << 200), float("inf"), "\ud800é", b"", bytearray(b"a"), (), {1: [2.5]}, {3}, 1j]
        values += ["x" * 5000, "y" * 100_000, list(range(100)), np.float32(1)]
        for value in [*values, [shared, shared], cycle, np.arange(6).reshape(2, 3).T, lambda: shared]:
            world.send_object(value, 0)
        for value in values:
            came = world.recv_object()
            assert came == value and type(came) is type(value)
        first, second = world.recv_object()
        assert first is second
        came = world.recv_object(async_op=True).result()
        assert came[0] is came
        came, source = world.recv_object(with_source=True)
        assert (came.tolist(), source) == ([[0, 3], [1, 4], [2, 5]], 0)
        return world.recv_object()()

    assert lamellar.run(main, 1) == [[1]]


def test_threads_transfer_at_once():
    def main(world):
        totals = [0] * 4

        def exchange(tag):
            for number in range(300):
                world.send_object(number * tag, 1 - world.my_pe, tag)
                totals[tag] += world.recv_object(1 - world.my_pe, tag)

        threads = [threading.Thread(target=exchange, args=(tag,)) for tag in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return totals

    assert lamellar.run(main, 2) == [[tag * sum(range(300)) for tag in range(4)]] * 2


@pytest.mark.large
def test_objects_beyond_4_gib():
    def main(world):
        length = (4 << 30) + 5

        def marked():
            array = np.zeros(length, "uint8")
            array[[0, 1 << 31, -1]] = 1, 2, 3
            return array

        def summary(array):
            return len(array), array[[0, 1 << 31, -1]].tolist()

        if world.my_pe == 0:
            world.send_object(marked(), 1)
            world.barrier()
            return world.call(1, summary, marked())
        came = summary(world.recv_object())
        world.barrier()
        return came

    assert lamellar.run(main, 2) == [((4 << 30) + 5, [1, 2, 3])] * 2


@pytest.mark.large
def test_a_collective_of_an_object_beyond_2_gib():
    def main(world):
        came = world.broadcast_object(np.ones((2 << 30) + 1, "uint8") if world.my_pe == 0 else None)
        return len(came), came[-1]

    assert lamellar.run(main, 2) == [((2 << 30) + 1, 1)] * 2
