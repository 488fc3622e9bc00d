"""Makes each call of torch.distributed on our backend and on gloo, and compares the results. Takes the device."""

import itertools
import sys
import warnings

import torch
import torch.distributed as dist

import lamellar.torch  # noqa: F401

warnings.simplefilter("ignore", FutureWarning)
DEVICE = sys.argv[1]
dist.init_process_group("lamellar")
GLOO = dist.new_group(backend="gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
LAST = SIZE - 1
Op = dist.ReduceOp
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int32, torch.int64]


class Case:
    """gloo gets contiguous tensors in main memory, since it mishandles some others."""

    def __init__(self, group, dtype, rows, is_strided, is_async):
        self.group, self.dtype, self.rows, self.is_strided, self.is_async = group, dtype, rows, is_strided, is_async
        self.generator = torch.Generator().manual_seed(RANK)

    def tensor(self, blocks=1):
        # Small whole numbers are exact in every type, whatever the order of a reduction.
        values = torch.randint(4, (blocks * self.rows, 3), generator=self.generator).to(self.dtype)
        values = values * (1 + 2j) if self.dtype.is_complex else values
        if self.group is GLOO:
            return values
        values = values.to(DEVICE)
        return values.repeat_interleave(2, dim=1)[:, ::2] if self.is_strided else values

    def tensors(self, count=SIZE):
        return [self.tensor() for _ in range(count)]

    def call(self, function, *args, **options):
        work = function(*args, **options, group=self.group, async_op=self.is_async)
        if self.is_async:
            work.wait()


def broadcast(case):
    case.call(dist.broadcast, data := case.tensor(), LAST)
    return data


def all_reduce(case):
    ops = [Op.SUM]
    if not case.dtype.is_complex:
        ops += [Op.PRODUCT, Op.MIN, Op.MAX]
    if case.dtype in INTEGERS:
        ops += [Op.BAND, Op.BOR, Op.BXOR]
    results = case.tensors(len(ops))
    for data, op in zip(results, ops, strict=True):
        case.call(dist.all_reduce, data, op)
    return results


def average(case):
    if case.dtype in FLOATS:
        case.call(dist.all_reduce, data := case.tensor(), Op.SUM if case.group is GLOO else Op.AVG)
        return data / SIZE if case.group is GLOO else data


def all_reduce_coalesced(case):
    case.call(dist.all_reduce_coalesced, data := case.tensors(2))
    return data


def reduce(case):
    case.call(dist.reduce, data := case.tensor(), LAST)
    return data if RANK == LAST else None


def all_gather(case):
    case.call(dist.all_gather, outputs := case.tensors(), case.tensor())
    return outputs


def all_gather_coalesced(case):
    case.call(dist.all_gather_coalesced, outputs := [case.tensors(2) for _ in range(SIZE)], case.tensors(2))
    return outputs


def all_gather_into_tensor(case):
    case.call(dist.all_gather_into_tensor, output := case.tensor(SIZE), case.tensor())
    return output


def gather(case):
    case.call(dist.gather, case.tensor(), outputs := case.tensors() if RANK == LAST else None, LAST)
    return outputs


def scatter(case):
    case.call(dist.scatter, output := case.tensor(), case.tensors() if RANK == LAST else None, LAST)
    return output


def reduce_scatter(case):
    case.call(dist.reduce_scatter, output := case.tensor(), case.tensors())
    return output


def reduce_scatter_tensor(case):
    case.call(dist.reduce_scatter_tensor, output := case.tensor(), case.tensor(SIZE))
    return output


def all_to_all(case):
    outputs, inputs = case.tensors(), case.tensors()
    if case.group is GLOO:
        case.call(dist.all_to_all_single, output := torch.cat(outputs), torch.cat(inputs))
        return output
    case.call(dist.all_to_all, outputs, inputs)
    return torch.cat(outputs)


def all_to_all_single(case):
    case.call(dist.all_to_all_single, even := case.tensor(SIZE), case.tensor(SIZE))
    uneven, input = case.tensor(SIZE * RANK), case.tensor(sum(range(SIZE)))
    case.call(dist.all_to_all_single, uneven, input, [RANK * case.rows] * SIZE, [i * case.rows for i in range(SIZE)])
    return even, uneven


def transfers(case):
    if SIZE > 1:
        data, first, second = case.tensors(3)
        after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
        sent = dist.isend(data, after, case.group, tag=7)
        # gloo cannot receive nothing from any source.
        assert dist.recv(first, None if case.rows else before, case.group, tag=7) == before
        sent.wait()
        batch = [dist.P2POp(dist.isend, first, after, case.group), dist.P2POp(dist.irecv, second, before, case.group)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        return first, second


def objects(group):
    mine = {"rank": RANK, "text": "é" * 1000 * RANK}
    dist.all_gather_object(everyone := [None] * SIZE, mine, group)
    dist.broadcast_object_list(first := [mine, RANK], 0, group)
    dist.gather_object(mine, gathered := [None] * SIZE if RANK == 0 else None, 0, group)
    dist.scatter_object_list(scattered := [None], everyone[::-1] if RANK == 0 else None, 0, group)
    received = [None]
    if SIZE > 1 and RANK == 0:
        dist.send_object_list([mine], LAST, group)
    if SIZE > 1 and RANK == LAST:
        dist.recv_object_list(received, 0, group)
    dist.barrier(group)
    return everyone, first, gathered, scattered, received


def sparse(group):
    data = torch.sparse_coo_tensor([[0, RANK + 1]], [1.0, 2.0], (5,), check_invariants=True)
    dist.all_reduce(data, group=group)
    return data.to_dense().tolist()


def short_and_uneven_forms(group):
    direct, data = group or dist.group.WORLD, torch.arange(6.0).view(2, 3) + RANK
    direct.allreduce(total := data.clone()).wait()
    direct.broadcast(last := data.clone(), LAST).wait()
    direct.allgather(everyone := [data.clone() for _ in range(SIZE)], data).wait()
    blocks = [torch.full((rank + 1,), RANK + rank) for rank in range(SIZE)]
    dist.reduce_scatter(mine := blocks[RANK].clone(), blocks, group=group)
    return [tensor.tolist() for tensor in (total, last, *everyone, mine)]


def subgroup(backend):
    members = sorted({0, LAST})
    group = dist.new_group(members, backend=backend)
    data = torch.tensor([RANK + 1])
    if RANK in members:
        dist.all_reduce(data, group=group)
        dist.broadcast(data, LAST, group)
        dist.destroy_process_group(group)
    return data.item()


CALLS = [
    *(broadcast, all_reduce, average, all_reduce_coalesced, reduce, all_gather, all_gather_coalesced),
    *(all_gather_into_tensor, gather, scatter, reduce_scatter, reduce_scatter_tensor, all_to_all, all_to_all_single),
    transfers,
]
SHAPES = [(0, False, False), (5, False, False), (5, False, True), (5, True, False), (5, True, True)]
cases = list(itertools.product(CALLS, [*FLOATS, *INTEGERS, torch.bool], SHAPES))
cases += itertools.product([broadcast, all_reduce, all_gather, all_to_all, transfers], [torch.complex64], SHAPES)
# Long enough to be staged in pieces.
LONG = [broadcast, all_reduce, reduce, all_gather_into_tensor, reduce_scatter_tensor, all_to_all_single, transfers]
cases += itertools.product(LONG, [torch.float32], [(800_000, True, it) for it in (0, 1)])
for call, dtype, shape in cases:
    ours, theirs = call(Case(None, dtype, *shape)), call(Case(GLOO, dtype, *shape))
    where = f"{call.__name__}, {dtype}, {shape}"
    exact = {} if call is average else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(ours, theirs, check_device=False, msg=lambda text, at=where: f"{at}: {text}", **exact)

assert objects(GLOO) == objects(None)
assert short_and_uneven_forms(GLOO) == short_and_uneven_forms(None)
assert sparse(GLOO) == sparse(None)
assert subgroup("gloo") == subgroup("lamellar")
# gloo's threads can abort the exit, unless its group has been dropped.
dist.destroy_process_group(GLOO)
GLOO = None
dist.destroy_process_group()
print(len(cases), "agree")
