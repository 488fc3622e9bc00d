"""Worlds inside mpi4py programs, and on the `mpi` backend."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import need

ROOT = Path(__file__).parents[2]
APART = {"LAMELLAR_PES_PER_HOST": "1"}


@pytest.fixture(params=["open-mpi-4", "open-mpi-5", "mpich"])
def mpiexec(request, tmp_path):
    command = [str(ROOT / "tests/mpiexec"), request.param]
    need(subprocess.run([*command, "--version"], capture_output=True).returncode == 0, request.param)
    library = {
        "open-mpi-4": "libmpi.so.40",
        "open-mpi-5": f"{os.environ.get('LAMELLAR_TEST_OPEN_MPI_5')}/lib/libmpi.so.40",
        "mpich": "libmpich.so.12",
    }[request.param]
    # mpi4py's wheel knows Debian's MPICH only by its usual name.
    for mpich in Path("/usr/lib").glob("*/libmpich.so.12") if request.param == "mpich" else []:
        (tmp_path / "libmpi.so.12").symlink_to(mpich)
    return ["env", f"MPI4PY_LIBMPI={library}", f"LD_LIBRARY_PATH={tmp_path}", *command, "-n", "4"]


def test_the_example(mpiexec):
    command = [*mpiexec, sys.executable, ROOT / "python/examples/inside_mpi.py"]
    output = subprocess.check_output(command, env=os.environ | APART, text=True, timeout=100)
    assert output == "1000 squares by last digit: [100, 200, 0, 0, 200, 100, 200, 0, 0, 200]\n"


@pytest.mark.parametrize(("level", "backend"), [("multiple", "mpi"), ("funneled", "tcp")])
def test_each_half_makes_worlds_and_mpi_goes_on(scripts, mpiexec, level, backend):
    program = f"""
        import mpi4py
        mpi4py.rc.thread_level = {level!r}
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
        half = MPI.COMM_WORLD.Split(rank % 2)
        anything = half.irecv()
        for _ in range(2):
            with lamellar.init(comm=half) as world:
                other = world.call(1 - world.my_pe, lambda: MPI.COMM_WORLD.rank)
        half.send("mine", 1 - half.rank)
        os.write(1, f"{{rank}} {{other}} {{world.backend}} {{anything.wait()}}\\n".encode())
    """
    expected = [f"{rank} {(rank + 2) % 4} {backend} mine" for rank in range(4)]
    assert scripts.lines(program, launcher=mpiexec, env=APART) == expected


def test_the_launchers_mpi_is_loaded_with_no_mpi4py(scripts, mpiexec):
    program = "with lamellar.init() as world: print(world.backend, world.call(0, lambda: world.my_pe))"
    assert scripts.lines(program, launcher=mpiexec, env=APART) == ["mpi 0"] * 4


def test_mistakes_are_named(scripts, mpiexec):
    program = """
        from mpi4py import MPI
        def say(call):
            try:
                call()
            except (TypeError, lamellar.Error) as error:
                os.write(1, f"{error}\\n".encode())
        say(lambda: lamellar.init(comm=3))
        say(lambda: lamellar.init(comm=MPI.COMM_WORLD.Split(MPI.UNDEFINED)))
        world = lamellar.init(comm=MPI.COMM_WORLD)
        say(lambda: lamellar.init(comm=MPI.COMM_WORLD))
        world.shutdown()
    """
    output = scripts.run(program, launcher=mpiexec, env=APART).stdout
    for words in ["not int", "COMM_NULL", "already running"]:
        assert output.count(words) == 4, output


def test_finalizing_before_the_shutdown_is_loud(scripts, mpiexec):
    program = """
        from mpi4py import MPI
        world = lamellar.init(comm=MPI.COMM_WORLD)
        MPI.Finalize()
        try:
            world.barrier()
        except lamellar.PeerFailed as error:
            os.write(1, f"{error}\\n".encode())
        os._exit(0)
    """
    ended = scripts.run(program, launcher=mpiexec, env=APART, code=None)
    if ended.returncode == 0:
        assert ended.stdout.count("finalized MPI") + ended.stdout.count("ended MPI") == 4, ended
    else:
        # MPICH stops unlocking before it tells us, so a poll that is under way leaves its lock held.
        assert "mpich" in mpiexec and "pthread_mutex_destroy" in ended.stderr, ended
