import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import LAMRUN, need
from jupyter_client.manager import run_kernel

import lamellar

HELLO = """
    with lamellar.init() as world:
        total = np.array([world.my_pe + 1])
        world.all_reduce(total)
        print(world.my_pe, world.num_pes, total[0], world.call((world.my_pe + 1) % world.num_pes, lambda: world.my_pe))
"""
THREE = ["0 3 6 1", "1 3 6 2", "2 3 6 0"]
OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader -n 3"


def test_alone_and_under_lamrun(scripts):
    assert scripts.lines(HELLO) == ["0 1 1 0"]
    assert scripts.lines(HELLO, pes=3) == THREE


@pytest.mark.parametrize(
    "launcher", [OPEN_MPI, "mpiexec.mpich -launcher fork -iface lo -n 3"], ids=["Open MPI", "MPICH"]
)
def test_under_mpi_launchers(scripts, launcher):
    words = launcher.split()
    need(shutil.which(words[0]), words[0])
    assert scripts.lines(HELLO, launcher=words) == THREE
    failing = "with lamellar.init() as world: 1 / (world.my_pe - 1); world.recv_object(1)"
    ended = scripts.run(failing, launcher=words, code=None)
    assert ended.returncode != 0 and "ZeroDivisionError" in ended.stderr


def test_lamrun_reaches_other_hosts_by_its_own_path(scripts, tmp_path):
    agent = tmp_path / "agent"
    agent.write_text('#!/bin/sh\nshift\nexec sh -c "$*"\n')
    agent.chmod(0o755)
    assert scripts.lines(HELLO, pes=3, options=["-H", "a:1,b:2", "--launch-agent", str(agent)]) == THREE


def test_lamrun_has_no_thread_that_could_take_its_signals():
    check = "import lamellar._lamrun, os, sys; print(len(os.listdir('/proc/self/task')), 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "1 False\n"
    assert subprocess.run([LAMRUN, "-n", "2", "sh", "-c", "exit 5"], capture_output=True).returncode == 5


def test_pes_may_have_different_builds_of_the_interpreter(scripts, tmp_path):
    # The runtime tells builds apart by their id and their length.
    other = tmp_path / "python"
    other.write_bytes(Path(sys.executable).read_bytes() + bytes(8))
    other.chmod(0o755)
    choose = f'[ $LAMELLAR_MY_PE = 1 ] && exec {other} "$1"; exec "$0" "$1"'
    env = {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": ":".join(sys.path), "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"}
    assert scripts.lines(HELLO, launcher=[LAMRUN, "-n", "3", "sh", "-c", choose], env=env) == THREE


def test_minor_versions_must_agree(scripts):
    text = "if os.environ['LAMELLAR_MY_PE'] == '1': sys.version_info = (3, 99)\nlamellar.init()"
    assert "all PEs must run one minor version of Python" in scripts.run(text, pes=2, code=1).stderr


def test_a_pes_subprocess_is_a_job_of_its_own(scripts):
    text = """
    import subprocess
    with lamellar.init() as world:
        subprocess.run([sys.executable, "-c", "import lamellar; print(lamellar.init().num_pes)"], check=True)
        print(lamellar.run(lambda world: world.num_pes, 3))
    """
    assert scripts.lines(text, pes=2) == ["1", "1", "[3, 3, 3]", "[3, 3, 3]"]


def test_init_gives_the_running_world_and_starts_no_pes(scripts):
    def main(world):
        with lamellar.init() as again:
            assert again is world
        return world.all_reduce_object(1)

    assert lamellar.run(main, 2) == [2, 2]
    assert "use `lamrun -n 4` or `lamellar.run`" in scripts.run(HELLO, env={"LAMELLAR_PES": "4"}, code=1).stderr


def test_run_can_be_repeated_and_leaves_nothing():
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    before = descriptors()
    for pes in [1, 4, 2]:
        assert lamellar.run(lambda world, word: (word, world.my_pe), pes=pes, args=["hi"]) == [
            ("hi", pe) for pe in range(pes)
        ]
    assert descriptors() <= before


def test_run_reads_the_settings(monkeypatch):
    monkeypatch.setenv("LAMELLAR_PES", "3")
    monkeypatch.setenv("LAMELLAR_BACKEND", "tcp")
    assert lamellar.run(lambda world: world.backend) == ["tcp"] * 3
    assert lamellar.run(lambda world: world.backend, 2, backend="shmem") == ["shmem"] * 2
    monkeypatch.setenv("LAMELLAR_INTERFACE", "no-such-interface")
    with pytest.raises(lamellar.ConfigError, match="no-such-interface"):
        lamellar.run(print)
    with pytest.raises(lamellar.ConfigError, match="must be one of"):
        lamellar.run(print, backend="pigeon")
    with pytest.raises(ValueError, match="number of PEs"):
        lamellar.run(print, 0)


def test_a_worker_that_fails_before_joining_hangs_nobody(tmp_path):
    class FailsOnce:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "only once",)

    with pytest.raises(FileExistsError):
        lamellar.run(print, 3, args=[FailsOnce()], keep_going=True)


def test_in_a_jupyter_kernel():
    # ipykernel leaves the output of subprocesses alone if it sees pytest's variable.
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    cells = [
        "import lamellar, time\nscale = 10\ndef times(x): return x * scale",
        "def main(world):\n    return world.call(0, times, world.my_pe)\nprint(lamellar.run(main, pes=3))",
        "scale = 2\nprint(lamellar.run(main, pes=2))",
        "lamellar.run(lambda world: 1 / world.my_pe, pes=2)",
        "with lamellar.Executor(2) as pool: print(await pool.submit(times, 4))",
        "lamellar.run(lambda world: print('from a PE'), pes=1); time.sleep(1)",
    ]
    shown = []

    def show(message):
        shown.append(message["content"].get("text") or message["content"].get("ename") or "")

    with run_kernel(env=env, stderr=subprocess.DEVNULL) as kernel:
        for cell in cells:
            kernel.execute_interactive(cell, timeout=100, output_hook=show, stop_on_error=False)
    assert "".join(shown) == "[0, 10, 20]\n[0, 2]\nZeroDivisionError8\nfrom a PE\n"
