"""Tensors whose copies end later than the call that begins them, as on a GPU."""

from pathlib import Path

import pytest
from conftest import torch_devices

pytestmark = [pytest.mark.usefixtures("has_torch"), pytest.mark.parametrize("device", torch_devices())]


def test_calls_come_after_the_work_on_the_current_stream(scripts, device):
    program = (Path(__file__).parent / "programs/behind_the_stream.py").read_text()
    assert scripts.lines(program, pes=2, env={"DEVICE": device}) == ["72 right"] * 2


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("call", ["world.broadcast(data, 1", "(world.send if me else world.recv)(data, 1 - me"])
def test_a_failed_call_writes_nothing_after_it_has_raised(scripts, device, call, async_op):
    program = f"""
import torch
from lamellar._staging import _Copied

world = lamellar.init()
me, data = world.my_pe, torch.ones(16 << 20, device="{device}")[:: {2 if device == "cpu" else 1}]
# The first use of a kernel, a stream or pinned memory may wait for the whole device.
{call})
data.fill_(me)
begin_load, begin_store, stored = _Copied.begin_load, _Copied.begin_store, []

def load_or_die(self, start, end):
    if end >= len(data):
        world.recv_object(0)
        os.kill(os.getpid(), signal.SIGKILL)
    return begin_load(self, start, end)

def store(self, start, end):
    begin_store(self, start, end)
    if not stored:
        stored.append(world.send_object("stored", 1, async_op=True))

if me == 1:
    _Copied.begin_load = load_or_die
else:
    _Copied.begin_store = store
world.barrier()
if me == 0 and data.is_cuda:
    torch.cuda._sleep(3_000_000_000)
try:
    work = {call}, async_op={async_op})
    work.result()
except lamellar.PeerFailed:
    data.fill_(9)
    time.sleep(2 * data.is_cuda)
    print(data.min().item())
"""
    assert scripts.lines(program, pes=2, options=["--keep-going"], code=None) == ["9.0"]
