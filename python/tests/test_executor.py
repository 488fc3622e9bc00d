import asyncio
import concurrent.futures
import gc
import os
import signal
import time

import numpy as np
import pytest

import lamellar


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for(path):
    while not path.exists():
        time.sleep(0.01)


def test_it_is_a_standard_executor():
    async def through_asyncio(pool):
        return await asyncio.get_running_loop().run_in_executor(pool, abs, -1) + await pool.submit(abs, -2)

    with lamellar.Executor(3) as pool:
        assert isinstance(pool, concurrent.futures.Executor)
        assert list(pool.map(lambda a, b: a * b, range(200), range(300))) == [n * n for n in range(200)]
        assert list(pool.map(str, range(25), chunksize=10)) == [str(n) for n in range(25)]
        assert pool.submit(np.sum, np.ones((500, 500)), axis=0).result().tolist() == [500] * 500
        assert asyncio.run(through_asyncio(pool)) == 3
        with pytest.raises(ZeroDivisionError):
            pool.submit(divmod, 1, 0).result()
        last = pool.submit(lambda: time.sleep(0.2) or os.getpid())
    assert last.done() and last.result() != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(last.result(), 0)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_all_workers_run_at_once(tmp_path):
    def meet(number):
        (tmp_path / str(number)).touch()
        for other in range(4):
            wait_for(tmp_path / str(other))
        return os.getpid()

    with lamellar.Executor(4) as pool:
        assert len(set(pool.map(meet, range(4)))) == 4


def test_a_dead_workers_task_goes_to_the_living(tmp_path):
    def square(number):
        if number in (5, 20) and not (tmp_path / str(number)).exists():
            (tmp_path / str(number)).touch()
            die()
        return number * number

    with lamellar.Executor(3, retries=1) as pool:
        assert list(pool.map(square, range(50))) == [n * n for n in range(50)]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_task_that_always_kills_fails_alone_until_none_are_left():
    with lamellar.Executor(3, retries=1) as pool:
        with pytest.raises(lamellar.PeerFailed, match="has died"):
            pool.submit(die).result()
        assert pool.submit(abs, -1).result() == 1
        futures = [pool.submit(die), pool.submit(abs, -1)]
        assert [type(future.exception()) for future in futures] == [concurrent.futures.BrokenExecutor] * 2
        assert isinstance(pool.submit(abs, 1).exception(), concurrent.futures.BrokenExecutor)


def test_waiting_tasks_can_be_cancelled(tmp_path):
    pool = lamellar.Executor(1)
    running, first, second = (pool.submit(wait_for, tmp_path / "go") for _ in range(3))
    assert first.cancel() and not running.cancel()
    pool.shutdown(wait=False, cancel_futures=True)
    assert second.cancelled()
    (tmp_path / "go").touch()
    assert running.result() is None
    pool.shutdown()


def test_a_failed_initializer_is_raised():
    with pytest.raises(ValueError, match="invalid literal"):
        lamellar.Executor(2, initializer=int, initargs=["x"])


def test_workers_keep_their_globals_until_ours_change(scripts):
    text = """
    from dataclasses import dataclass

    model, cache, scale = None, {}, 1

    @dataclass
    class Answer:
        value: int

    def load(name):
        global model
        model = name
        cache["loaded"] = True

    def task(x):
        cache[x] = True
        return model, len(cache), Answer(x * scale)

    pool = lamellar.Executor(1, initializer=load, initargs=["m"])
    print(pool.submit(task, 1).result())
    scale = 10
    print(list(pool.map(task, [2])), type(pool.submit(task, 2).result()[2]) is Answer, flush=True)
    pool.submit(print, "at exit")
    """
    assert scripts.run(text).stdout.splitlines() == [
        "('m', 2, Answer(value=1))",
        "[('m', 3, Answer(value=20))] True",
        "at exit",
    ]


def test_a_pe_can_have_a_pool(scripts):
    text = """
    with lamellar.init() as world, lamellar.Executor(1) as pool:
        print(world.all_gather_object(pool.submit(abs, -world.my_pe).result()))
    """
    assert scripts.lines(text, pes=2) == ["[0, 1]"] * 2


def test_workers_see_what_a_notebook_defines_again(scripts):
    text = """
    import collections, functools

    class Config:
        scale = 1

    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def task():
        tasks["seen"] += 1
        return Config.scale, ops["f"](), model.name(), tasks["seen"], fibonacci(80) % 10

    tasks = collections.defaultdict(lambda: 0)
    with lamellar.Executor(1) as pool:
        for word in ["old", "new"]:
            exec(f"def f(): return '{word}'\\nclass Model:\\n  def name(self): return '{word}'")
            ops, model = {"f": f}, Model()
            print(*pool.submit(task).result())
            Config.scale = 10
    """
    assert scripts.run(text).stdout.splitlines() == ["1 old old 1 5", "10 new new 2 5"]


def test_a_pool_that_is_dropped_ends_its_workers():
    pid = lamellar.Executor(1).submit(os.getpid).result()
    while os.path.exists(f"/proc/{pid}"):
        gc.collect()
        time.sleep(0.01)
    with pytest.raises(ChildProcessError):
        os.waitpid(pid, 0)
