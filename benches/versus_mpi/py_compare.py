"""Runs the Python package alternately with its rivals, and prints a table of ratios.

python py_compare.py [--cuda] [--update-docs]

It needs a Python with lamellar, PyTorch and matplotlib. Without --cuda it also needs Open MPI, mpi4py, scikit-learn
and tqdm.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[2]
PEER = [sys.executable, str(Path(__file__).with_name("py_peer.py"))]
DIGITS = [sys.executable, str(ROOT / "python/examples/digits.py"), "--slow=3", "--curve"]
LAUNCHES = 5

LAMRUN = [str(Path(sys.executable).with_name("lamrun")), "--bind", "-n", "2"]
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "-n", "2"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "--mca", "pml", "ob1", "--mca", "btl", "vader,self"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--nproc-per-node"]

PROGRAMS = [
    [*MPIRUN, *PEER, "mpi4py"],
    [*LAMRUN, *PEER, "lamellar"],
    [*PEER, "pools"],
    [*TORCHRUN, "2", *PEER, "gloo"],
    [*TORCHRUN, "2", *PEER, "torch"],
]
CUDA_PROGRAMS = [[*TORCHRUN, "2", *PEER, peer] for peer in ("gloo_cuda", "torch_cuda")]
TRAININGS = {
    "DDP on gloo": ["ddp", "--backend=gloo", "--steps=500"],
    "DDP on Lamellar": ["ddp", "--steps=500"],
    "Gossip": ["gossip", "--steps=1500"],
}
RIVALS = {
    "mpi4py": "mpi4py",
    "pool": "`ProcessPoolExecutor`",
    "bare": "Python with NumPy",
    "gloo": "gloo",
}

Row = tuple[str, str, str, float | None]
"""A title, our figure, the rival's, and the ratio that it must keep."""

ROWS: list[Row] = [
    ("ping-pong, 8 B", "lamellar_pingpong_8B", "mpi4py_pingpong_8B", 1),
    ("ping-pong, an object", "lamellar_pingpong_object", "mpi4py_pingpong_object", 1),
    ("barrier", "lamellar_barrier", "mpi4py_barrier", 1),
    ("all-reduce, 8 B", "lamellar_allreduce_8B", "mpi4py_allreduce_8B", 1),
    ("all-reduce, 32 KiB", "lamellar_allreduce_32KiB", "mpi4py_allreduce_32KiB", 1),
    ("all-reduce, 4 MiB", "lamellar_allreduce_4MiB", "mpi4py_allreduce_4MiB", 1),
    ("all-reduce, 64 MiB", "lamellar_allreduce_64MiB", "mpi4py_allreduce_64MiB", 1),
    ("`call`", "lamellar_call", "pool_call", 0.1),
    ("`call` of a lambda", "lamellar_call_lambda", "pool_call", None),
    ("`submit` and `result`", "lamellar_submit", "pool_call", None),
    ("`call` with 16 MiB", "lamellar_call_16MiB", "pool_call_16MiB", None),
    ("`Executor`, one task", "executor_call", "pool_call", None),
    ("`Executor`, a map of 1,000", "executor_map_1000", "pool_map_1000", None),
    ("starting 4 processes", "lamellar_start", "bare_start", 2),
    ("torch: all-reduce, 8 B", "torch_allreduce_8B", "gloo_allreduce_8B", None),
    ("torch: all-reduce, 4 MiB", "torch_allreduce_4MiB", "gloo_allreduce_4MiB", 0.5),
    ("torch: all-reduce, 64 MiB", "torch_allreduce_64MiB", "gloo_allreduce_64MiB", 0.5),
    ("torch: DDP step", "torch_ddp_step", "gloo_ddp_step", 0.7),
    ("torch: `Gossip` to DDP's accuracy, with a slow worker", "torch_accuracy", "gloo_accuracy", 0.33),
]
CUDA_ROWS: list[Row] = [
    (title, f"torch_{name}", f"gloo_{name}", None)
    for name, title in {
        "allreduce_8B": "all-reduce, 8 B",
        "allreduce_32KiB": "all-reduce, 32 KiB",
        "allreduce_4MiB": "all-reduce, 4 MiB",
        "allreduce_64MiB": "all-reduce, 64 MiB",
        "broadcast_64MiB": "broadcast, 64 MiB",
        "allgather_64MiB": "all-gather, 64 MiB in all",
        "ddp_step": "DDP step",
        "ddp_step_large": "DDP step, 256 MiB of weights",
    }.items()
]
COLUMNS = "| Lamellar | Rival | Its time | Ratio | Must | Met |\n|---|--:|---|--:|--:|---|---|\n"

Figures = dict[str, float]
Curve = list[tuple[float, float]]
"""Seconds, and the accuracy then."""


def pairs_from(command: list[str]) -> list[list[str]]:
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    # gloo's threads sometimes abort the interpreter's exit, once all is printed.
    is_checked = not any("gloo" in word for word in command)
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment, timeout=300, check=is_checked)
    return [words for line in output.stdout.splitlines() if len(words := line.split()) == 2]


def time_to(accuracy: float, curve: Curve) -> float:
    """In microseconds."""
    return next((seconds * 1e6 for seconds, reached in curve if reached >= accuracy), float("inf"))


def figures_from(programs: list[list[str]]) -> Figures:
    return {name: float(value) for program in programs for name, value in pairs_from(program)}


def launch() -> tuple[Figures, dict[str, Curve]]:
    figures = figures_from(PROGRAMS)
    curves = {
        name: [(float(seconds), float(value)) for seconds, value in pairs_from([*TORCHRUN, "4", *DIGITS, *options])]
        for name, options in TRAININGS.items()
    }
    goal = curves["DDP on gloo"][-1][1]
    figures["gloo_accuracy"] = time_to(goal, curves["DDP on gloo"])
    figures["torch_accuracy"] = time_to(goal, curves["Gossip"])
    return figures, curves


def duration(microseconds: float) -> str:
    scale, unit = next(pair for pair in [(1e6, "s"), (1e3, "ms"), (0, "µs")] if microseconds >= pair[0])
    return f"{microseconds / (scale or 1):.3g} {unit}"


def report(heading: str, rows: list[Row], launches: list[Figures], updates_docs: bool) -> None:
    text = f"| {heading} {COLUMNS}"
    for title, ours, theirs, must in rows:
        our_time, their_time = (duration(statistics.median(it[name] for it in launches)) for name in (ours, theirs))
        ratio = statistics.median(it[ours] / it[theirs] for it in launches)
        verdict = " | " if must is None else f"time ≤ {must}× | {'must' if ratio <= must else '**no**'}"
        rival = RIVALS[theirs.partition("_")[0]]
        text += f"| {title} | {our_time} | {rival} | {their_time} | {ratio:.3g}× | {verdict} |\n"
    print(text)
    if updates_docs:
        page = ROOT / "docs/performance.md"
        page.write_text(re.sub(rf"\| {heading} .*\n(\|.*\n)*", text, page.read_text()))


def plot(curves: dict[str, Curve], path: Path) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7.5, 3.6), layout="constrained")
    for name, curve in curves.items():
        axes.plot([seconds for seconds, _ in curve], [100 * accuracy for _, accuracy in curve], label=name)
    axes.set(xlabel="Seconds", ylabel="Accuracy on held-out digits (%)", ylim=(80, 100), xlim=(0, None))
    axes.set_title("Four workers, of which one is ten times slower")
    axes.legend(loc="lower right")
    axes.grid(alpha=0.3)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--update-docs", action="store_true", help="put the table and the plot in docs/")
    parser.add_argument("--cuda", action="store_true", help="time CUDA tensors, on the first GPU")
    options = parser.parse_args()
    if options.cuda:
        report("CUDA tensors", CUDA_ROWS, [figures_from(CUDA_PROGRAMS) for _ in range(LAUNCHES)], options.update_docs)
        sys.exit()
    results = [launch() for _ in range(LAUNCHES)]
    report("From Python", ROWS, [figures for figures, _ in results], options.update_docs)
    if options.update_docs:
        results.sort(key=lambda result: result[0]["torch_accuracy"] / result[0]["gloo_accuracy"])
        plot(results[LAUNCHES // 2][1], ROOT / "docs/accuracy.svg")
