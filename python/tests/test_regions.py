import gc
import pickle

import numpy as np
import pytest

import lamellar


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", np.int8, bool, "complex128"])
def test_put_and_get(dtype):
    def main(world):
        region, after = world.region(100_000, dtype), (world.my_pe + 1) % 3
        values = [(np.arange(99_990) % (pe + 2)).astype(region.dtype) for pe in range(3)]
        assert len(region) == 100_000 and not region.local.any()
        world.barrier()
        region.put(after, at=10, data=values[after], async_op=True).result()
        region.put(after, at=0, data=[True, True])
        world.barrier()
        assert np.array_equal(region.local[10:], values[world.my_pe]) and region.local[:10].sum() == 2
        out = np.zeros(20, region.dtype)
        assert region.get(after, at=10, out=out[::2]).base is out and np.array_equal(out[::2], values[after][:10])
        assert np.array_equal(region.get(after, 10), values[after])
        assert np.array_equal(region.get(after, 12, count=3, async_op=True).result(), values[after][2:5])

    lamellar.run(main, 3)


def test_a_region_may_be_its_own_source():
    def main(world):
        region = world.region(100_000, "int32")
        region.local[:] = np.arange(100_000)
        region.put(0, 1, region.local[:-1])
        region.get(0, 0, region.local[1:])
        return np.array_equal(region.local[2:], np.arange(99_998))

    assert lamellar.run(main, 1) == [True]


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32", "float64"])
def test_atomics(dtype):
    def main(world):
        region = world.region(3, dtype)
        tickets = [region.fetch_add(0, at=0, value=1) for _ in range(200)]
        assert sorted(world.all_reduce_object(tickets)) == list(range(600))
        assert world.all_gather_object(region.compare_exchange(1, 1, 0, 5)).count(0) == 1
        if world.my_pe == 2:
            steps = [region.swap(0, 1, 6), region.fetch_max(0, 1, 9), region.fetch_min(0, 1, 7), region.load(0, 1)]
            assert steps == [0, 6, 9, 7]
            if region.dtype.kind != "f":
                assert [region.fetch_and(0, 1, 5), region.fetch_or(0, 1, 8), region.fetch_xor(0, 1, 1)] == [7, 5, 13]
            for pe in range(3):
                region.store(pe, 2, 4)
        return region.wait_until(2, ">=", 3, writer=2)

    assert lamellar.run(main, 3) == [4] * 3


def test_mistakes_are_named():
    def main(world):
        region, small = world.region(4, "float32"), world.region(4, "int8")
        for call, error, cause in [
            (lambda: region.put(0, 3, np.zeros(2, "float32")), IndexError, "2 items at 3 are out of bounds"),
            (lambda: region.get(0, -1, count=1), IndexError, "out of bounds"),
            (lambda: region.load(0, 4), IndexError, "out of bounds"),
            (lambda: region.put(0, 0, np.zeros(2)), TypeError, "holds float64, but must hold float32"),
            (lambda: small.put(0, 0, [1.5]), TypeError, "do not fit int8"),
            (lambda: small.put(0, 0, 300), OverflowError, "300"),
            (lambda: region.put(2, 0, 1.0), lamellar.InvalidPe, "no PE 2"),
            (lambda: region.fetch_or(0, 0, 1), TypeError, "needs a region of integers"),
            (lambda: small.fetch_add(0, 0, 1), TypeError, "32 or 64 bits"),
            (lambda: region.wait_until(0, "=", 1), ValueError, "comparison"),
            (lambda: world.region(4, object), TypeError, "must be a number"),
            (lambda: world.region(4, ">f4"), ValueError, "byte order"),
            (lambda: world.region(1 << 50), MemoryError, "cannot make a region"),
            (lambda: world.region(4, ["int32", "float32"][world.my_pe]), lamellar.Mismatch, "float32.*int32"),
        ]:
            with pytest.raises(error, match=cause):
                call()
        world.barrier()

    lamellar.run(main, 2)


def test_a_handle_reaches_a_pe_that_has_dropped_its_own():
    def main(world):
        region, array = world.region(2, "int64"), world.array(4, "int64")
        region.local[0], array.local[:] = world.my_pe, 7
        if world.my_pe == 1:
            del region, array
            gc.collect()
        world.barrier()
        if world.my_pe == 0:
            return world.call(1, lambda *both: [it.local.tolist() for it in both], region, array), pickle.dumps(region)

    came, pickled = lamellar.run(main, 2)[0]
    assert came == [[1, 0], [7, 7]]
    with pytest.raises(pickle.UnpicklingError, match="only by a PE of its job"):
        pickle.loads(pickled)


def test_views_outlive_their_owners_and_the_job(scripts):
    text = """
    import gc
    world = lamellar.init()
    owners = [world.region(1 << 20), world.region(3), world.array(1 << 21), world.gossip(1 << 20, "float64")]
    views = [np.from_dlpack(owners[0]), owners[1].local, owners[2].local, np.from_dlpack(owners[3])]
    for view in views:
        view[:] = 1
    assert owners[0].local[-1] == owners[3].vector[-1] == 1
    region = owners[1]
    del owners
    gc.collect()
    world.quiesce()
    others = [world.region(1 << 20), world.region(3), world.array(1 << 21), world.gossip(1 << 20, "float64")]
    world.shutdown()
    for call in [world.barrier, lambda: region.load(0, 0), lambda: others[2][:], lambda: world.call(0, abs, 1)]:
        try:
            call()
        except lamellar.Error:
            continue
        print("no error")
    del world, others, region, call
    gc.collect()
    for view in views:
        view += 1
    print([(view.min(), view.max()) == (2, 2) for view in views])
    """
    assert scripts.lines(text, pes=2) == ["[True, True, True, True]"] * 2
