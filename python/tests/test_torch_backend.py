import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import torch_devices, torchrun

PROGRAMS = Path(__file__).parent / "programs"
START = """
import torch, torch.distributed as dist, lamellar.torch
dist.init_process_group("lamellar")
rank = dist.get_rank()
"""

pytestmark = pytest.mark.usefixtures("has_torch")


def output_of(ranks, program, *args):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [*torchrun(ranks), sys.executable, PROGRAMS / program, *args]
    return subprocess.check_output(command, text=True, env=environment, timeout=280).splitlines()


@pytest.mark.parametrize("device", torch_devices())
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_every_call_agrees_with_gloo(ranks, device):
    assert output_of(ranks, "beside_gloo.py", device) == ["714 agree"] * ranks


@pytest.mark.parametrize("device", torch_devices())
@pytest.mark.parametrize("ranks", [2, 3])
def test_ddp_and_fsdp_get_the_weights_that_gloo_gets(ranks, device):
    assert output_of(ranks, "training_beside_gloo.py", device) == ["agree"] * ranks


@pytest.mark.parametrize("device", torch_devices())
def test_a_group_may_be_given_its_device(scripts, device):
    text = f"""
import torch, torch.distributed as dist, lamellar.torch
from torch.distributed.device_mesh import init_device_mesh
dist.init_process_group("lamellar", device_id={0 if device == "cuda" else None})
dist.barrier()
# Without this, the mesh would choose a GPU for each rank.
torch.empty(1, device="{device}")
for group in dist.new_group(), init_device_mesh("{device}", (2, 1)).get_group(0):
    dist.all_reduce(total := torch.ones(1, device="{device}"), group=group)
    print(total.item())
"""
    assert scripts.lines(text, pes=2) == ["2.0"] * 4


SUM = """
total = torch.tensor([rank + 1])
dist.all_reduce(total, group=dist.new_group())
print(os.environ["RANK"], os.environ["LOCAL_RANK"], total.item())
"""


def test_our_launchers_need_no_variables(scripts):
    assert scripts.lines(START + SUM) == ["0 0 1"]
    assert scripts.lines(START + SUM, pes=2) == ["0 0 3", "1 1 3"]
    inside_run = f"lamellar.run(lambda world: exec({START + SUM!r}, {{'os': os}}), 2)"
    assert scripts.lines(inside_run) == ["0 0 3", "1 1 3"]


def test_init_works_under_torchrun_beside_a_process_group(scripts):
    text = START + "with lamellar.init() as world: print(world.my_pe, world.all_gather_object(rank))"
    assert scripts.lines(text, launcher=torchrun(2)) == ["0 [0, 1]", "1 [0, 1]"]


def test_calls_go_on_while_the_caller_does_not_call(scripts):
    text = """
data = torch.ones(1 << 22)
work = dist.all_reduce(data, async_op=True)
work.get_future().then(lambda _: open(f"done{rank}", "w").close())
while not os.path.exists(f"done{rank}"):
    time.sleep(0.01)
print(data.min().item())
"""
    assert scripts.lines(START + text, pes=2) == ["2.0", "2.0"]


def test_a_callback_may_wait_for_another_call(scripts):
    text = """
def again(ended):
    time.sleep(0.05 * rank)
    return dist.all_reduce(ended.value()[0], async_op=True).get_future().wait()
time.sleep(0.05 * rank)
print(dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).then(again).wait()[0].item())
"""
    assert scripts.lines(START + text, pes=2) == ["8.0", "8.0"]


@pytest.mark.parametrize(
    "call, words",
    [
        ("dist.all_reduce(torch.ones(3 + rank))", "PE"),
        ("dist.all_reduce(torch.ones((3 + rank) << 22)[::2])", "PE"),
        ("dist.all_reduce(torch.ones(3, dtype=[torch.float32, torch.int32][rank]))", "PE"),
        ("dist.all_reduce(torch.ones(3), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][rank], async_op=True).wait()", "PE"),
        ("dist.barrier() if rank else dist.broadcast(torch.ones(3), 1)", "barrier"),
    ],
)
def test_a_mismatch_is_an_exception(scripts, call, words):
    ended = scripts.run(f"{START}{call}\ndist.barrier()", pes=2, code=1)
    assert words in next(line for line in ended.stderr.splitlines() if "Mismatch: " in line)


def test_a_death_during_the_backward_pass_names_the_rank(scripts):
    text = """
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
for step in range(5):
    loss = model(torch.ones(4)).sum()
    if (rank, step) == (1, 3):
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        loss.backward()
    except RuntimeError as error:
        print(step, "PE 1" in str(error))
        break
"""
    assert scripts.lines(START + text, pes=2, options=["--keep-going"], code=None) == ["3 True"]


@pytest.mark.parametrize("before, after", [("", ""), ("lamellar.init()", ""), ("", "lamellar.init()")])
def test_a_death_that_no_call_meets_fails_only_the_scripts_own_world(scripts, before, after):
    text = f"""{before}{START}{after}
dist.all_gather_object(pids := [None, None], os.getpid())
if rank == 1:
    time.sleep(100)
os.kill(pids[1], signal.SIGKILL)
print("done")
"""
    ended = scripts.run(text, pes=2, options=["--keep-going"], code=128 + signal.SIGKILL)
    assert ended.stdout == "done\n"
    assert ("PE 0 exited with code 1" in ended.stderr) == bool(before or after), ended.stderr


def test_a_job_forms_again_after_an_elastic_restart(scripts):
    text = """
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
if (attempt, rank) == ("0", 1):
    os.kill(os.getpid(), signal.SIGKILL)
dist.all_reduce(total := torch.ones(1))
print(attempt, total.item())
"""
    assert scripts.lines(START + text, launcher=torchrun(2, "--max-restarts=1")) == ["1 2.0", "1 2.0"]


def test_uneven_inputs_coalesced_transfers_and_whole_checkpoints(scripts):
    text = """
from torch.distributed import checkpoint, device_mesh, fsdp
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2), find_unused_parameters=True)
with model.join():
    for _ in range(1 + rank):
        model(torch.ones(2)).sum().backward()

time.sleep(0.1 * rank)
with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as calls:
    dist.irecv(received := torch.zeros(1), 1 - rank)
    dist.isend(torch.ones(1), 1 - rank)
calls.wait()
print(received.item())

sharded = fsdp.fully_shard(torch.nn.Linear(1, 2, bias=False), mesh=device_mesh.init_device_mesh("cpu", (2,)))
whole = {} if rank else {"weight": torch.full((2, 1), 7.0)}
set_model_state_dict(sharded, whole, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=True))
checkpoint.async_save(sharded.state_dict(), checkpoint_id="saved").result()
print(sharded.weight.to_local().item())
"""
    assert scripts.lines(START + text, pes=2) == ["1.0", "1.0", "7.0", "7.0"]
