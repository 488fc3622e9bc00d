import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import LAMRUN

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=["shmem", "tcp"])
def output_of(request, monkeypatch, tmp_path):
    monkeypatch.setenv("LAMELLAR_BACKEND", request.param)

    def run(program, *args, pes=None):
        launcher = [] if pes is None else [LAMRUN, "-n", str(pes)]
        command = [*launcher, sys.executable, ROOT / "python/examples" / program, *args]
        return subprocess.check_output(command, text=True, cwd=tmp_path, timeout=200)

    return run


def test_heat(output_of):
    assert output_of("heat.py", pes=4) == output_of("heat.py")
    assert output_of("heat.py").endswith("at a mean of 50.00 degrees\n")


def test_primes(output_of):
    counts = [0, 166104, 1, 166230, 0, 1, 0, 166211, 0, 166032]
    assert output_of("primes.py", "10000000", pes=4) == f"664579 primes below 10000000; by last digit: {counts}\n"


def test_regression(output_of):
    alone, together = map(float, re.findall(r"\d\.\d+", output_of("regression.py")))
    assert alone > 0.5 and together < 0.005


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_programs_in_the_docs_print_what_they_say(output_of, tmp_path, page):
    programs = re.findall(r"```python\n(import .*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert programs
    for text in programs:
        (tmp_path / "program.py").write_text(text)
        pes = 4 if "lamellar.init()" in text else None
        assert output_of(tmp_path / "program.py", pes=pes).splitlines() == re.findall(r"# Prints (.*)", text)
