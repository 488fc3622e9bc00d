"""Times one library on two processes. Prints "name value", in microseconds per operation.

mpirun -n 2 python py_peer.py mpi4py
lamrun -n 2 --bind python py_peer.py lamellar
python py_peer.py pools
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 py_peer.py gloo    # or torch, for our backend
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 py_peer.py gloo_cuda    # or torch_cuda
"""

import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial

import numpy as np

import lamellar

Step = Callable[[], object]
SIZES = {"8B": 8, "32KiB": 32 << 10, "4MiB": 4 << 20, "64MiB": 64 << 20}
OBJECT = {"step": 7, "loss": 0.25, "name": "worker"}
ROUNDS, ROUND_SECONDS = 5, 0.08


def seconds(step: Step, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def report(peer: str, rank: int, steps: dict[str, Step], agree: Callable[[int], int]) -> None:
    """Prints each step's median round. `agree` gives both ranks the count that rank 0 chose."""
    for name, step in steps.items():
        seconds(step, 2)
        count = agree(max(2, int(ROUND_SECONDS / seconds(step, 5))))
        median = statistics.median(seconds(step, count) for _ in range(ROUNDS))
        if rank == 0:
            print(f"{peer}_{name} {median * 1e6:.2f}", flush=True)


def round_trip(rank: int, send: Step, receive: Step) -> Step:
    first, second = (send, receive) if rank == 0 else (receive, send)
    return lambda: (first(), second())


def mpi4py() -> None:
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    rank, other, word = comm.rank, 1 - comm.rank, np.zeros(2, np.float32)
    steps = {
        "pingpong_8B": round_trip(rank, partial(comm.Send, word, other), partial(comm.Recv, word, other)),
        "pingpong_object": round_trip(rank, partial(comm.send, OBJECT, other), partial(comm.recv, None, other)),
        "barrier": comm.Barrier,
    }
    for name, size in SIZES.items():
        steps[f"allreduce_{name}"] = partial(comm.Allreduce, MPI.IN_PLACE, np.zeros(size // 4, np.float32))
    report("mpi4py", rank, steps, comm.bcast)


def ours() -> None:
    with lamellar.init() as world:
        rank, other, word = world.my_pe, 1 - world.my_pe, np.zeros(2, np.float32)
        send, receive = partial(world.send_object, OBJECT, other), partial(world.recv_object, other)
        steps = {
            "pingpong_8B": round_trip(rank, partial(world.send, word, other), partial(world.recv, word, other)),
            "pingpong_object": round_trip(rank, send, receive),
            "barrier": world.barrier,
        }
        for name, size in SIZES.items():
            steps[f"allreduce_{name}"] = partial(world.all_reduce, np.zeros(size // 4, np.float32))
        report("lamellar", rank, steps, world.broadcast_object)
        if rank == 0:
            array = np.ones(16 << 20, np.uint8)
            calls: dict[str, Step] = {
                "call": partial(world.call, 1, increment, 1),
                "call_lambda": partial(world.call, 1, lambda x: x + 1, 1),
                "submit": lambda: world.submit(1, increment, 1).result(),
                "call_16MiB": partial(world.call, 1, len, array),
            }
            report("lamellar", 0, calls, int)


def process_group(peer: str, backend: str, device: str) -> None:
    import torch
    import torch.distributed as dist
    from torch import nn

    import lamellar.torch  # noqa: F401

    def agree(count: int) -> int:
        dist.broadcast(shared := torch.tensor(count), 0)
        return int(shared)

    def training(widths: list[int], batch: int) -> Step:
        layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers[:-1]).to(device))
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        inputs, labels = torch.randn(batch, widths[0]).to(device), torch.randint(widths[-1], (batch,)).to(device)

        def train() -> None:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()  # type: ignore[no-untyped-call]
            optimizer.step()

        return train

    def waited_for(step: Step) -> Step:
        return lambda: (step(), torch.cuda.synchronize())  # type: ignore[func-returns-value]

    torch.set_num_threads(1)
    dist.init_process_group(backend)
    steps = {"ddp_step": training([784, 256, 10], 32)}
    for name, size in SIZES.items():
        steps[f"allreduce_{name}"] = partial(dist.all_reduce, torch.zeros(size // 4, device=device))
    if device == "cuda":
        block, whole = torch.zeros(8 << 20, device=device), torch.zeros(16 << 20, device=device)
        steps["broadcast_64MiB"] = partial(dist.broadcast, whole, 0)
        steps["allgather_64MiB"] = partial(dist.all_gather, list(whole.chunk(2)), block)
        steps["ddp_step_large"] = training([2048] * 17, 2048)
        steps = {name: waited_for(step) for name, step in steps.items()}
    report(peer, dist.get_rank(), steps, agree)
    dist.destroy_process_group()


def increment(number: int) -> int:
    return number + 1


def start_interpreters() -> None:
    for process in [subprocess.Popen([sys.executable, "-c", "import numpy"]) for _ in range(4)]:
        process.wait()


def sum_ranks(world: lamellar.World) -> None:
    world.all_reduce(np.array([world.my_pe]))


def pool_steps(pool: Executor) -> dict[str, Step]:
    array = np.ones(16 << 20, np.uint8)
    return {
        "call": lambda: pool.submit(increment, 1).result(),
        "call_16MiB": lambda: pool.submit(len, array).result(),
        "map_1000": lambda: list(pool.map(increment, range(1000))),
    }


def pools() -> None:
    with ProcessPoolExecutor(1) as theirs:
        report("pool", 0, pool_steps(theirs), int)
    with lamellar.Executor(1) as executor:
        report("executor", 0, pool_steps(executor), int)
    report("bare", 0, {"start": start_interpreters}, int)
    report("lamellar", 0, {"start": partial(lamellar.run, sum_ranks, 4)}, int)


if __name__ == "__main__":
    peers: dict[str, Step] = {"mpi4py": mpi4py, "lamellar": ours, "pools": pools}
    for peer, backend in {"gloo": "gloo", "torch": "lamellar"}.items():
        peers[peer] = partial(process_group, peer, backend, "cpu")
        peers[f"{peer}_cuda"] = partial(process_group, peer, backend, "cuda")
    if len(sys.argv) != 2 or sys.argv[1] not in peers:
        sys.exit(__doc__)
    peers[sys.argv[1]]()
