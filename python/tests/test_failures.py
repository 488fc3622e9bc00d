import os
import re
import signal
import threading
import time

import pytest

import lamellar

RAISER = """
    def work(world):
        if world.my_pe == 1:
            print("printed before")
            {failure}
        elif world.my_pe == 2:
            time.sleep(1000)
        else:
            world.recv(np.zeros(1), 1)
"""

ENDINGS = {
    "with": "    with lamellar.init() as world: work(world)",
    "exit hook": "    work(lamellar.init())",
    "run": "    lamellar.run(work, 4)",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_exception_ends_the_job_with_its_traceback(scripts, ending):
    text = RAISER.format(failure="raise ValueError('bo' + 'om')") + ENDINGS[ending]
    ended = scripts.run(text, pes=None if ending == "run" else 4, code=1)
    assert ended.stdout == "printed before\n"
    assert ended.stderr.count("raise ValueError('bo' + 'om')") == 1
    last = ["lamrun: PE 1 raised ValueError: boom", "lamrun: had to end PE 2"]
    assert ended.stderr.splitlines()[-2:] == last or (ending == "run" and ended.stderr.endswith("ValueError: boom\n"))


@pytest.mark.parametrize("ending", ["with", "exit hook"])
def test_an_exit_code_ends_the_job(scripts, ending):
    ended = scripts.run(RAISER.format(failure="sys.exit(7)") + ENDINGS[ending], pes=2, code=None)
    assert ended.returncode == 7 and "PE 1 raised SystemExit: 7" in ended.stderr


def test_an_exit_that_was_caught_is_no_failure(scripts):
    text = """
    world = lamellar.init()
    try:
        sys.exit(3)
    except SystemExit:
        world.barrier()
    """
    assert scripts.run(text, pes=2).stderr == ""


@pytest.mark.parametrize("ending", ["exit hook", "run"])
def test_a_thread_of_the_failing_pe_hangs_nobody(scripts, ending):
    wait = "world.recv_object" if ending == "exit hook" else "lambda: time.sleep(1000)"
    failure = f"__import__('threading').Thread(target={wait}).start(); 1 / 0"
    ended = scripts.run(RAISER.format(failure=failure) + ENDINGS[ending], pes=None if ending == "run" else 2, code=1)
    assert "ZeroDivisionError" in ended.stderr


def test_a_killed_pe_is_named_and_loses_no_output(scripts):
    text = RAISER.format(failure="os.kill(os.getpid(), signal.SIGKILL)")
    for ending, pes, code in [("with", 2, 137), ("run", None, 1)]:
        ended = scripts.run(text + ENDINGS[ending], pes=pes, code=code)
        assert ended.stdout == "printed before\n" and "PE 1 was killed by SIGKILL" in ended.stderr


def test_an_error_in_the_exit_hook_fails_the_job(scripts):
    ended = scripts.run("world = lamellar.init(); world.send(np.zeros(3), 0, tag=5)", code=1)
    assert "3 × float64 with tag 5, which PE 0 never received" in ended.stderr


def test_waiting_for_a_pe_that_has_ended_is_an_error():
    def main(world):
        flag = world.region(1, "int64")
        if world.my_pe > 0:
            return
        for wait in [lambda: world.recv(bytearray(1), 1), world.recv_object, lambda: flag.wait_until(0, "==", 1)]:
            with pytest.raises(lamellar.Mismatch, match="has reached the end of its program"):
                wait()

    lamellar.run(main, 3)


def test_a_slow_partner_is_no_error():
    def main(world):
        if world.my_pe == 1:
            time.sleep(2.5)
            return world.send_object("late", 0)
        return world.recv_object(1)

    assert lamellar.run(main, 2)[0] == "late"


def test_a_pe_may_be_its_own_partner():
    def main(world):
        if world.my_pe == 0:
            threading.Timer(2.5, world.send_object, ["from a thread", 0]).start()
            return world.recv_object()

    assert lamellar.run(main, 2)[0] == "from a thread"


def test_survivors_shrink_and_go_on(scripts):
    text = """
    with lamellar.init() as world:
        world.barrier()
        if world.my_pe == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            world.barrier()
            world.barrier()
        except lamellar.PeerFailed as error:
            team = world.shrink()
            print(error.pe, world.has_failed(1), team.all_gather_object(world.my_pe), team.call(1, lambda: team.my_pe))
    print("shut down")
    """
    lines = scripts.lines(text, pes=3, options=["--keep-going"], code=137)
    assert lines == ["1 True [0, 2] 1"] * 2 + ["shut down"] * 2


def test_run_can_keep_going():
    def main(world):
        if world.my_pe == 0:
            raise KeyError("first")
        with pytest.raises(lamellar.PeerFailed, match="PE 0 raised KeyError: 'first'"):
            world.recv_object(0)
        return world.shrink().num_pes

    first, *others = lamellar.run(main, 3, keep_going=True)
    assert isinstance(first, KeyError) and others == [2, 2]


def test_ctrl_c_interrupts_every_wait():
    def interrupted(wait):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            wait()

    def main(world):
        flag, segment = world.region(1, "int64"), world.gossip(1, mode="notify")
        teams = [world.split(0) for _ in range(5)]
        if world.my_pe == 0:
            late = world.recv_object(1, tag=9, async_op=True)
            for wait in [
                lambda: world.recv(bytearray(1), 1),
                world.recv_object,
                lambda: world.send(bytes(1 << 20), 1, tag=3),
                lambda: world.call(1, flag.wait_until, 0, "==", 1),
                late.result,
                lambda: flag.wait_until(0, "==", 1),
                segment.reduce,
                teams[0].barrier,
                lambda: teams[1].all_reduce(bytearray(1 << 20)),
                lambda: teams[2].region(1),
                lambda: teams[3].split(0),
                lambda: teams[4].all_gather_object(1),
                world.barrier,
            ]:
                interrupted(wait)
            flag.store(1, 0, 1)
            assert late.result() == "still there"
        else:
            flag.wait_until(0, "==", 1)
            world.send_object("still there", 0, tag=9)
        # An interrupted collective spoils its team. This gives a good one, and the job then ends well.
        return world.shrink().all_reduce_object(1)

    assert lamellar.run(main, 2) == [2, 2]


@pytest.mark.parametrize(
    "text",
    [
        "os.environ.update(RANK='1', MASTER_ADDR='127.0.0.1', MASTER_PORT='1'); wait_soon(); lamellar.init()",
        "lamellar.run(lambda world: (world.barrier(), world.my_pe or wait_soon(), time.sleep(1000)), 2)",
        "with lamellar.Executor(1) as pool: wait_soon(); pool.submit(time.sleep, 1000).result()",
        "with lamellar.Executor(1) as pool: wait_soon(); pool.submit(time.sleep, 1000)",
        "with lamellar.init() as world: wait_soon(); world.submit(0, time.sleep, 1000)",
    ],
    ids=["init", "run", "result", "executor's shutdown", "shutdown"],
)
def test_ctrl_c_interrupts_starting_and_ending(scripts, text):
    with scripts.start(f"def wait_soon(): print('waiting', flush=True)\n{text}") as process:
        assert process.stdout.readline() == "waiting\n"
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        # The pipes close only when every worker has gone too.
        _, stderr = process.communicate(timeout=50)
    assert process.returncode == -signal.SIGINT and "KeyboardInterrupt" in stderr


def test_workers_end_with_their_parent(scripts):
    with scripts.start("lamellar.run(lambda world: (print('up'), sum(range(10**15))), 2)") as process:
        assert [process.stdout.readline() for _ in range(2)] == ["up\n"] * 2
        process.kill()
        assert process.communicate(timeout=50)[0] == ""


def test_stall_reports_name_the_python_line(scripts):
    text = """
    with lamellar.init() as world:
        if world.my_pe == 0:
            work = world.recv_object(1, async_op=True)
            world.barrier()
        else:
            time.sleep(1.5)
            world.send_object(1, 0)
            world.barrier()
    """
    stderr = scripts.run(text, pes=2, env={"LAMELLAR_STALL_SECONDS": "0.3"}).stderr
    assert re.search(r"the call at \S*program.py:7 waits for PE 1 to send with tag 0", stderr)
    assert re.search(r"`barrier` at \S*program.py:8 waits", stderr)


def test_a_forked_child_is_no_part_of_the_job(scripts):
    text = """
    with lamellar.init() as world:
        region, array, segment = world.region(1), world.array(2), world.gossip(1)
        work = world.recv_object(world.my_pe, async_op=True)
        if os.fork() == 0:
            calls = [world.barrier, work.result, segment.push, lambda: array[0], lambda: region.load(0, 0)]
            calls += [lambda: world.call(0, abs, 1), lambda: world.all_reduce([]), lambda: world.submit(0, abs, 1)]
            for call in calls:
                try:
                    call()
                    print("no error")
                except (lamellar.PeerFailed, TypeError):
                    pass
            with lamellar.init() as own:
                print("child alone:", own.num_pes, own.call(0, abs, -1))
            # Through the `with`, the destructors and the exit hooks.
            sys.exit(0)
        assert os.wait()[1] == 0
        world.send_object("parent", world.my_pe)
        print(work.result(), world.all_reduce_object(1))
    """
    assert scripts.lines(text, pes=2) == ["child alone: 1 1"] * 2 + ["parent 2"] * 2


def test_a_forks_view_never_shows_a_later_region(scripts):
    text = """
    with lamellar.init() as world:
        view = world.region(4).local
        ready, tell = os.pipe()
        if os.fork() == 0:
            os.read(ready, 1)
            print(view.max(), flush=True)
            view[:] = 9
            os._exit(0)
        del view
        world.quiesce()
        later = world.region(4).local
        later[:] = 7
        os.write(tell, b".")
        os.wait()
        print(later.max())
    """
    assert scripts.lines(text) == ["0.0", "7.0"]


def test_a_fork_does_not_hide_its_parents_death(tmp_path):
    def main(world):
        if world.my_pe == 1:
            if os.fork() == 0:
                while not (tmp_path / "seen").exists():
                    time.sleep(0.01)
                os._exit(0)
            world.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            world.barrier()
            world.recv_object(1)
        except lamellar.PeerFailed as error:
            return error.pe

    try:
        seen, death = lamellar.run(main, 2, keep_going=True, backend="tcp")
    finally:
        (tmp_path / "seen").touch()
    assert seen == death.pe == 1


def test_daemon_threads_in_calls_do_not_abort_the_exit(scripts):
    text = """
    import threading

    world = lamellar.init()

    def forever(step):
        while True:
            try:
                step()
            except lamellar.Error:
                pass

    def spin():
        while True:
            pass

    for step in [world.recv_object, lambda: world.call(0, abs, 1), lambda: world.submit(0, spin).result()]:
        threading.Thread(target=forever, args=(step,), daemon=True).start()
    time.sleep(0.1)
    raise KeyError("the end")
    """
    for _ in range(5):
        assert scripts.run(text, code=1).stderr.endswith("KeyError: 'the end'\n")
