"""Makes each call on tensors that the current stream has yet to write. Runs on two PEs."""

import contextlib
import itertools
import os

import torch

import lamellar

DEVICE = os.environ["DEVICE"]
world = lamellar.init()
ME, OTHER = world.my_pe, 1 - world.my_pe
LONG = 3 << 20
region = world.region(LONG, "complex64")


def occupy_stream():
    if DEVICE == "cuda":
        torch.cuda._sleep(20_000_000)


def values(pe, count):
    return (torch.arange(count) % 1000 + pe) * (1 + 2j)


class Case:
    def __init__(self, count, layout, is_async):
        self.count, self.layout, self.is_async = count, layout, is_async

    def tensors(self, *wanted):
        """Tensors that will hold these values, once the stream gets that far."""
        sources = [it.to(DEVICE) for it in wanted]
        tensors = [self.layout(torch.full((2 * len(it),), -1j, device=DEVICE)) for it in wanted]
        occupy_stream()
        return [tensor.copy_(source) for tensor, source in zip(tensors, sources, strict=True)]

    def call(self, function, *args):
        outcome = function(*args, async_op=self.is_async)
        return outcome.result() if self.is_async else outcome


def all_reduce(case):
    (data,) = case.tensors(values(ME, case.count))
    case.call(world.all_reduce, data)
    return data, values(0, case.count) + values(1, case.count)


def broadcast(case):
    (data,) = case.tensors(values(ME, case.count))
    case.call(world.broadcast, data, 1)
    return data, values(1, case.count)


def all_gather(case):
    output, input = case.tensors(values(7, 2 * case.count), values(ME, case.count))
    case.call(world.all_gather, output, input)
    return output, torch.cat([values(0, case.count), values(1, case.count)])


def all_to_all_varying(case):
    (input,) = case.tensors(values(ME, case.count))
    came, _ = case.call(world.all_to_all_varying, input, [case.count * ME, case.count * OTHER])
    return came, values(OTHER, case.count)


def transfer(case):
    (data,) = case.tensors(values(ME, case.count))
    case.call(world.send if ME else world.recv, data, OTHER)
    return data, values(1, case.count)


def put_and_get(case):
    (data,) = case.tensors(values(ME, case.count))
    case.call(region.put, OTHER, 0, data)
    (out,) = case.tensors(values(7, case.count))
    case.call(region.get, OTHER, 0, out)
    return out, values(ME, case.count)


def contiguous(room):
    return room[: len(room) // 2]


def strided(room):
    return room[::2]


def conjugated(room):
    return contiguous(room).conj()


CALLS = [all_reduce, broadcast, all_gather, all_to_all_varying, transfer, put_and_get]
cases = list(itertools.product(CALLS, [5, LONG], [contiguous, strided, conjugated], [False, True]))
wrong = []
for index, (call, count, layout, is_async) in enumerate(cases):
    # With three streams in turn, each kind of case meets the default one and another.
    is_default = DEVICE == "cpu" or index % 3 == 0
    with contextlib.nullcontext() if is_default else torch.cuda.stream(torch.cuda.Stream()):
        got, expected = call(Case(count, layout, is_async))
        if got.device.type != DEVICE or not torch.equal(got.resolve_conj().cpu(), expected):
            wrong.append((call.__name__, count, layout.__name__, is_async))
world.shutdown()
print(wrong or f"{len(cases)} right")
