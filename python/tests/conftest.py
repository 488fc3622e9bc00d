import contextlib
import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

LAMRUN = str(Path(sys.executable).with_name("lamrun"))


def need(is_there, what):
    if not is_there and os.environ.get("LAMELLAR_TEST_SKIP_NOTHING"):
        pytest.fail(f"{what} is missing")
    if not is_there:
        pytest.skip(f"{what} is missing")


@pytest.fixture
def has_torch():
    need(importlib.util.find_spec("torch"), "PyTorch")


def torch_devices():
    has_gpu = os.path.exists("/dev/nvidiactl")
    return ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not has_gpu, reason="there is no GPU"))]


def torchrun(ranks, *options):
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--no-python", f"--nproc-per-node={ranks}"]
    return [*launcher, *on_loopback, *options]


class Scripts:
    """Runs programs as a user would, each in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder

    def command(self, text, pes=None, options=(), launcher=None):
        path = self.folder / "program.py"
        path.write_text("import os, signal, sys, time\nimport numpy as np\nimport lamellar\n" + textwrap.dedent(text))
        if launcher is None:
            launcher = [] if pes is None else [LAMRUN, "-n", str(pes), "--timeout", "100", *options]
        return [*launcher, sys.executable, str(path)]

    @contextlib.contextmanager
    def start(self, text, *, env=None, **how):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = os.environ | {"PYTHONUNBUFFERED": ""} | (env or {})
        with subprocess.Popen(self.command(text, **how), env=environment, cwd=self.folder, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, text, *, code=0, **how):
        with self.start(text, **how) as process:
            stdout, stderr = process.communicate(timeout=120)
        ended = subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
        assert code is None or ended.returncode == code, stdout + stderr
        return ended

    def lines(self, text, **how):
        return sorted(self.run(text, **how).stdout.splitlines())


@pytest.fixture
def scripts(tmp_path):
    return Scripts(tmp_path)
