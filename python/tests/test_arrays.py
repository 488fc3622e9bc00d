from pathlib import Path

import numpy as np
import pytest

import lamellar


@pytest.mark.parametrize("distribution", ["block", "cyclic", 7])
def test_updates_and_gathers_agree_with_numpy(distribution):
    def main(world):
        for dtype in ["int8", "uint16", "int32", "uint64", "float32", "float64"]:
            array, expected = world.array(1000, dtype, distribution), np.zeros(1000, dtype)
            draws = [np.random.default_rng(pe).integers(-1000, 1000, 20_000) for pe in range(3)]
            mine = draws[world.my_pe]
            for op, ufunc in [("sum", np.add), ("subtract", np.subtract), ("max", np.maximum), ("min", np.minimum)]:
                array.add(mine)
                world.barrier()
                array.update(op, mine, (mine % 50).astype(dtype))
                np.add.at(expected, np.concatenate(draws), np.dtype(dtype).type(1))
                for indices in draws:
                    ufunc.at(expected, indices, (indices % 50).astype(dtype))
                world.barrier()
                assert np.array_equal(array[mine.reshape(100, 200)], expected[mine.reshape(100, 200)]), (dtype, op)
                assert np.array_equal(array.local, expected[array.local_indices()])
                assert array.reduce("max") == expected.max()
                world.barrier()

    lamellar.run(main, 3)


def test_indexing_is_numpys():
    def main(world):
        array = world.array_from_local(np.arange(3 * world.my_pe, dtype="int16"))
        expected = np.array([0, 1, 2, 0, 1, 2, 3, 4, 5], "int16")
        assert (array.locate(4), array.locate(-1), len(array), array.dtype) == ((2, 1), (2, 5), 9, "int16")
        keys = [3, -1, np.int8(2), slice(2, 7), slice(5, 2), slice(None, None, -2), [8, -9], [], expected > 2]
        for number, key in enumerate(keys):
            assert np.array_equal(array[key], expected[key]) and array[key].dtype == "int16"
            world.barrier()
            expected[key] = number
            if world.my_pe == 0:
                array[key] = number
            world.barrier()
            assert list(array) == np.asarray(array).tolist() == expected.tolist()

    lamellar.run(main, 3)


def test_fetches_are_atomic():
    def main(world):
        array = world.array(4, "int64")
        tickets = array.fetch_add(np.full(1000, 3)).tolist()
        assert sorted(world.all_reduce_object(tickets)) == list(range(2000))
        return array.fetch_update("bor", 0, 1 << world.my_pe), array.reduce() >= 2001

    assert lamellar.run(main, 2) in ([(0, True), (1, True)], [(2, True), (0, True)])


def test_mistakes_are_named_and_change_nothing():
    def main(world):
        array = world.array(4, "int32")
        for call, error, cause in [
            (lambda: array.add([0, 4]), IndexError, "index 4 is out of bounds"),
            (lambda: array.add([0, -5]), IndexError, "index -5 is out of bounds"),
            (lambda: array.add([0.5]), IndexError, "must be integers"),
            (lambda: array[0, 1], IndexError, "one dimension"),
            (lambda: array.add([0, 1], [1, 2, 3]), ValueError, "broadcast"),
            (lambda: array.add([0], 0.5), TypeError, "do not fit int32"),
            (lambda: array.add([0], np.ones(1)), TypeError, "Cannot cast"),
            (lambda: array.add([0], np.array([2**32 + 5])), OverflowError, "does not fit int32"),
            (lambda: array.add([0, 1], [None, "2"]), TypeError, "do not fit int32"),
            (lambda: array.update("pow", [0], 1), ValueError, "no operation"),
            (lambda: world.array(4, "float16"), TypeError, "not float16"),
            (lambda: world.array(4, distribution="striped"), ValueError, "distribution"),
            (lambda: world.array(4 + world.my_pe), lamellar.Mismatch, "4 ×.*5 ×"),
        ]:
            with pytest.raises(error, match=cause):
                call()
        world.barrier()
        return array[:].tolist()

    assert lamellar.run(main, 2) == [[0] * 4] * 2


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_a_checkpoint_loads_on_other_pes_and_in_numpy(tmp_path, dtype):
    expected = (np.arange(1000) % 200).astype(dtype)

    def save(world):
        assert not world.has_checkpoint(tmp_path)
        array = world.array(1000, dtype, "cyclic")
        array.local[:] = expected[array.local_indices()]
        array.save(tmp_path)

    def load(world):
        array = world.load_array(tmp_path, 7)
        return world.has_checkpoint(tmp_path) and array.dtype == dtype and np.array_equal(array, expected)

    lamellar.run(save, pes=3)
    assert lamellar.run(load, pes=2) == [True, True]
    parts = [np.load(part) for part in sorted(tmp_path.glob("*/*.npy"))]
    np.testing.assert_array_equal(np.concatenate(parts), expected, strict=True)


def test_rusts_checkpoints_load_or_are_named(tmp_path):
    samples = Path(__file__).parents[2] / "tests/checkpoints/version-1"
    with lamellar.init() as world:
        assert list(world.load_array(samples / "numbers")) == list(range(10))
        with pytest.raises(lamellar.InvalidData, match="it holds set<u64>"):
            world.load_array(samples / "set")
        with pytest.raises(lamellar.FileError, match="there is no checkpoint"):
            world.load_array(tmp_path)
