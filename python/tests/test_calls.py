import asyncio
import concurrent.futures
import threading
import time
import traceback

import numpy as np
import pytest

import lamellar


class Counter:
    def __init__(self, start=0):
        self.count, self.log, self.is_inside = start, [], False

    def add(self, amount):
        self.count += amount
        return self.count

    def note(self, entry):
        self.log.append(entry)

    def entries(self):
        return self.log

    def call_out(self, world, pe):
        assert not self.is_inside
        self.is_inside = True
        world.call(pe, time.sleep, 0.002)
        self.is_inside = False

    def ask(self, other, me):
        return other.add_to(me)

    def add_to(self, other):
        return other.add(1)


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
        self.first = first


def test_calls_take_arguments_and_closures():
    def main(world):
        other, offset = (world.my_pe + 1) % world.num_pes, 10 * world.my_pe
        assert world.call(other, divmod, 7, 2) == (3, 1)
        assert world.call(other, dict, pe=1, function=2, self=3) == {"pe": 1, "function": 2, "self": 3}
        assert world.call(world.my_pe, lambda: world.my_pe) == world.my_pe
        return world.call(other, lambda x: x + offset + world.my_pe, 100)

    assert lamellar.run(main, 3) == [101, 112, 120]


def test_exceptions_keep_their_type_and_traceback():
    def raise_deep(make):
        raise make()

    def with_lock():
        error = OSError(2, "gone")
        error.lock = threading.Lock()
        return error

    def main(world):
        caught = []
        for make in [lambda: KeyError("k"), lambda: NeedsTwo(1, 2), with_lock, lambda: SystemExit(3)]:
            try:
                world.call(1 - world.my_pe, raise_deep, make)
            except BaseException as error:
                text = "".join(traceback.format_exception(error))
                assert "in raise_deep" in text and f"on PE {1 - world.my_pe}" in text
                caught.append((type(error), str(error), getattr(error, "first", None)))
        with pytest.raises(TypeError, match="cannot pickle"):
            world.call(0, threading.Lock)
        return caught

    expected = [(KeyError, "'k'", None), (NeedsTwo, "1 and 2", 1), (FileNotFoundError, "[Errno 2] gone", None)]
    assert lamellar.run(main, 2) == [[*expected, (SystemExit, "3", None)]] * 2


def test_submit_gives_standard_futures():
    def main(world):
        futures = [world.submit(number % 2, pow, number, 2) for number in range(500)]
        assert sum(future.result() for future in concurrent.futures.as_completed(futures)) == sum(
            n * n for n in range(500)
        )
        called = threading.Event()
        world.submit(0, int, "x").add_done_callback(lambda future: future.exception() and called.set())
        assert called.wait(60)

        async def ask():
            with pytest.raises(ZeroDivisionError):
                await world.submit(1, divmod, 1, 0)
            return await world.submit(1, abs, -4)

        return asyncio.run(ask())

    assert lamellar.run(main, 2) == [4, 4]


def test_arrays_travel_out_of_band_as_they_were_when_sent():
    def double(array):
        array *= 2
        # A copy that `pickle` had made would belong to a bytearray.
        base = array
        while isinstance(base, np.ndarray | memoryview):
            base = base.base if isinstance(base, np.ndarray) else base.obj
        return array, type(base).__name__

    def main(world):
        array = np.ones((1000, 2000))
        future = world.submit(1 - world.my_pe, double, array)
        array[:] = 0
        doubled, owner = future.result()
        return doubled.shape, doubled.min(), doubled.flags.aligned, owner

    assert lamellar.run(main, 2) == [((1000, 2000), 2, True, "Memory")] * 2


def test_calls_run_in_order_on_one_thread(monkeypatch):
    monkeypatch.setenv("LAMELLAR_THREADS", "4")

    def main(world):
        log = world.broadcast_object(world.actor(1, Counter) if world.my_pe == 0 else None)
        for number in range(3000):
            log.note.submit((world.my_pe, number, bytes(40_000 * (number % 100 == 0))))
        threads = {world.submit(1, threading.get_ident).result() for _ in range(50)}
        assert [number for pe, number, _ in log.entries() if pe == world.my_pe] == list(range(3000))
        return len(threads)

    assert lamellar.run(main, 3) == [1, 1, 1]


def test_calls_may_come_back_to_a_pe_that_waits():
    def bounce(world, depth):
        return 0 if depth == 0 else 1 + world.call(1 - world.my_pe, bounce, world, depth - 1)

    def fibonacci(world, n):
        if n < 2:
            return n
        futures = [world.submit((world.my_pe + step) % 2, fibonacci, world, n - step) for step in (1, 2)]
        concurrent.futures.wait(futures)
        return sum(future.result() for future in futures)

    def main(world):
        return bounce(world, 40), fibonacci(world, 9)

    assert lamellar.run(main, 2) == [(40, 34)] * 2


def test_many_calls_that_call_out_take_few_threads():
    def relay(world):
        world.call(0, abs, 0)
        return threading.active_count()

    def main(world):
        if world.my_pe == 0:
            return max(future.result() for future in [world.submit(1, relay, world) for _ in range(500)])

    # The program's, the one for futures, the one that serves, and a spare.
    assert lamellar.run(main, 2)[0] == 4


def test_quiesce_and_shutdown_wait_for_chains_of_calls(tmp_path):
    def hop(world, left, name):
        if left:
            world.submit((world.my_pe + 1) % world.num_pes, hop, world, left - 1, name)
        else:
            (tmp_path / name).touch()

    def main(world):
        hop(world, 100, f"first {world.my_pe}")
        world.quiesce()
        assert len(list(tmp_path.glob("first *"))) == 3
        hop(world, 100, f"second {world.my_pe}")

    lamellar.run(main, 3)
    assert len(list(tmp_path.glob("second *"))) == 3


def test_actors():
    def main(world):
        counter = world.broadcast_object(world.actor(1, Counter, start=100) if world.my_pe == 2 else None, 2)
        futures = [counter.add.submit(1) for _ in range(100)]
        counts = [future.result() for future in futures]
        assert counts == sorted(counts)
        world.barrier()
        assert counter.add(0) == world.call(0, lambda: counter.add(amount=0)) == 400
        with pytest.raises(AttributeError, match="subtract"):
            counter.subtract(1)
        with pytest.raises(TypeError, match="unexpected keyword"):
            world.actor(0, Counter, stop=1)
        world.barrier()
        if world.my_pe == 0:
            world.end_actor(counter)
        world.barrier()
        with pytest.raises(lamellar.Mismatch, match="has been ended"):
            counter.add(1)

    lamellar.run(main, 3)


def test_an_actor_runs_one_call_at_a_time_but_for_its_own_callbacks():
    def main(world):
        first, second = world.all_gather_object(world.actor(world.my_pe, Counter))[:2]
        for future in [first.call_out.submit(world, 1) for _ in range(20)]:
            future.result()
        world.barrier()
        return first.ask(second, first) if world.my_pe == 2 else None

    assert lamellar.run(main, 3)[2] == 1


def test_a_target_that_computes_still_answers():
    def main(world):
        flag = world.region(1, "int64")
        if world.my_pe == 0:
            answers = [world.call(1, lambda: __import__("sys").getswitchinterval()) for _ in range(3)]
            flag.store(1, 0, 1)
            return max(answers)
        local = flag.local
        while local[0] == 0:
            pass

    assert lamellar.run(main, 2)[0] <= 0.0005


def test_a_failure_that_nobody_asks_for_is_raised():
    def main(world):
        world.submit(1, divmod, 1, 0)
        with pytest.raises(lamellar.UnseenFailure, match="ZeroDivisionError"):
            world.quiesce()
        assert isinstance(world.submit(1, divmod, 1, 0).exception(), ZeroDivisionError)
        world.quiesce()
        if world.my_pe == 1:
            world.submit(0, int, "last")

    with pytest.raises(lamellar.UnseenFailure, match="'last'"):
        lamellar.run(main, 2)


def test_a_call_cannot_wait_for_itself():
    def main(world):
        for name in ["quiesce", "shutdown"]:
            with pytest.raises(lamellar.Mismatch, match="wait for itself"):
                world.call(0, lambda name: getattr(world, name)(), name)

    lamellar.run(main, 1)


STATE = """
    count = 0

    class Full(Exception):
        pass

    def bump():
        global count
        count += 1
        if count > 2:
            raise Full(count)
        return count

    def main(world):
        if world.my_pe == 0:
            print(world.call(1, bump), world.call(1, lambda: bump()), count)
            try:
                world.call(1, bump)
            except Full as error:
                print("full at", error)
"""


def test_a_scripts_functions_use_the_targets_globals(scripts):
    expected = ["1 2 0", "full at 3"]
    assert scripts.lines(STATE + "    with lamellar.init() as world: main(world)", pes=2) == expected
    assert scripts.lines(STATE + "    lamellar.run(main, 2)") == expected


def test_later_definitions_travel_by_value(scripts):
    text = """
    with lamellar.init() as world:
        if world.my_pe == 0:
            scale = 3

            class Box:
                def scaled(self):
                    return scale

            def make():
                return Box()

            def bump():
                global scale
                scale += 1

            box = world.call(1, make)
            scale = 4
            print(type(box) is Box, box.scaled(), world.call(1, box.scaled))
            try:
                world.call(1, bump)
            except Exception as error:
                print(error)
    """
    first, second = scripts.lines(text, pes=2)
    assert first == "True 4 4"
    assert second.startswith("bump assigns the global 'scale'")


def test_a_later_class_is_the_receivers_own(scripts):
    text = """
    import dataclasses, enum
    world = lamellar.init()

    class Tag(enum.Enum):
        STOP = 1

    @dataclasses.dataclass
    class Point:
        x: int

    print(world.broadcast_object((Tag.STOP, Point(1))) == (Tag.STOP, Point(1)))
    """
    assert scripts.lines(text, pes=2) == ["True"] * 2


def test_the_first_call_sees_what_follows_init(scripts):
    text = """
    def rank():
        return me

    world = lamellar.init()
    time.sleep(0.02 * world.my_pe)
    me = world.my_pe
    print(world.call(1, rank))
    """
    assert scripts.lines(text, pes=2) == ["1"] * 2


def test_an_exception_without_a_text_stops_no_later_call():
    def fail():
        class Bad(Exception):
            def __str__(self):
                return self.args[0]

        raise Bad(404)

    def main(world):
        return world.submit(0, fail).exception().args, world.call(0, abs, -1)

    assert lamellar.run(main, 1) == [((404,), 1)]


def test_a_call_for_a_busy_actor_holds_up_no_other():
    def step(master, store):
        master.note.submit("reported")
        return store.add(1)

    class Master(Counter):
        def run(self, world, me, store):
            return world.call(1, step, me, store)

    def main(world):
        if world.my_pe == 0:
            master = world.actor(0, Master)
            return master.run(world, master, world.actor(0, Counter))

    assert lamellar.run(main, 2)[0] == 1


def test_shutdown_waits_for_what_callbacks_start(tmp_path):
    def main(world):
        has_begun = threading.Event()

        def follow_up(_):
            has_begun.set()
            time.sleep(0.2)
            world.submit(0, (tmp_path / "ran").touch)

        world.submit(0, time.sleep, 0.1).add_done_callback(follow_up)
        has_begun.wait()

    lamellar.run(main, 1)
    assert (tmp_path / "ran").exists()
