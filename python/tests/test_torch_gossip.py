import copy
import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import LAMRUN, torch_devices

import lamellar

pytestmark = pytest.mark.usefixtures("has_torch")


def small_model(seed, device="cpu"):
    import torch

    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Linear(6, 1)).to(device)


def train(model, optimizer, steps):
    import torch

    weight = model[0].weight
    for _ in range(steps):
        inputs = torch.randn(16, 4).to(weight)
        optimizer.zero_grad()
        loss = (model(inputs) - inputs[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def values_of(model):
    return np.concatenate([it.double().cpu().reshape(-1).numpy() for it in model.state_dict().values()])


@pytest.mark.parametrize("device", torch_devices())
def test_weights_live_in_the_segment_and_end_as_their_exact_mean(device):
    def main(world):
        import torch

        from lamellar.torch import Gossip

        model = small_model(world.my_pe, device)
        optimizer = Gossip(torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5), model)
        assert (values_of(model) == values_of(small_model(0))).all()
        torch.manual_seed(world.my_pe)
        assert model[0].weight.data_ptr() == torch.as_tensor(optimizer.segment.vector).data_ptr()

        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
        train(model, optimizer, 20)
        scheduler.step()
        assert optimizer.optimizer.param_groups[0]["lr"] == 0.01

        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, file := io.BytesIO())
        before, plain = values_of(model), copy.deepcopy(model)
        train(model, optimizer, 3)
        saved = torch.load(io.BytesIO(file.getvalue()))
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        torch.optim.SGD(plain.parameters()).load_state_dict(saved["optimizer"])
        assert (values_of(model) == before).all()

        optimizer.average()
        after = values_of(model)
        # A cast gives the weights new memory. They must still be averaged.
        model.double()
        model[0].bias.data.fill_(world.my_pe)
        for _ in range(2):
            optimizer.zero_grad()
            optimizer.step()
            world.barrier()
        return before, after, model[0].bias[0].item()

    before, after, biases = zip(*lamellar.run(main, 3), strict=True)
    assert not np.allclose(before[0], before[1])
    assert (after[0] == after[1]).all() and (after[0] == after[2]).all()
    np.testing.assert_allclose(after[0], np.mean(before, axis=0), atol=1e-6)
    assert biases[0] > 0 and biases[2] < 2


@pytest.mark.parametrize("mode, graph, victim", [("asynchronous", "ring", 0), ("acknowledged", "halton", 2)])
def test_the_survivors_of_a_death_make_a_new_graph(mode, graph, victim):
    def main(world):
        import torch

        from lamellar.torch import Gossip

        model = small_model(world.my_pe)
        optimizer = Gossip(torch.optim.SGD(model.parameters(), lr=0.05), model, mode=mode, graph=graph)
        train(model, optimizer, 5)
        if world.my_pe == victim:
            os.kill(os.getpid(), signal.SIGKILL)
        while optimizer.team.num_pes == 4:
            train(model, optimizer, 1)
        train(model, optimizer, 100)
        assert optimizer.segment.failed_neighbours == []
        optimizer.average()
        # The batch norm removes a batch's mean, so a small batch can have a large loss with the right weights.
        inputs = torch.randn(4096, 4)
        return values_of(model), (model(inputs) - inputs[:, :1]).square().mean().item()

    results = lamellar.run(main, 4, keep_going=True)
    assert isinstance(results.pop(victim), lamellar.PeerFailed)
    for values, loss in results:
        np.testing.assert_array_equal(values, results[0][0])
        assert loss < 0.6


def test_two_optimizers_mend_together():
    def main(world):
        import torch

        from lamellar.torch import Gossip

        models = [small_model(seed) for seed in (0, 1)]
        optimizers = [Gossip(torch.optim.SGD(model.parameters(), lr=0.01), model) for model in models]
        if world.my_pe == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        # Each survivor notices the death in another optimizer.
        while optimizers[world.my_pe].team.num_pes == 3:
            train(models[world.my_pe], optimizers[world.my_pe], 1)
        for optimizer in optimizers:
            optimizer.average()
        return [values_of(model).tolist() for model in models]

    first, second, _ = lamellar.run(main, 3, keep_going=True)
    assert first == second and isinstance(first, list)


def test_one_worker_trains_as_without_gossip():
    def main(world, is_wrapped):
        import torch

        from lamellar.torch import Gossip

        model = small_model(0)
        for name in ("older", "newer"):
            model.register_buffer(name, torch.zeros(1))
        model.register_buffer("oldest", torch.zeros(1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=True)
        optimizer = Gossip(optimizer, model) if is_wrapped else optimizer
        scaler = torch.amp.GradScaler("cpu")
        for scale in (1, float("inf"), 2):
            model.oldest, model.older, model.newer = model.older, model.newer, model.newer + 1
            optimizer.zero_grad()
            scaler.scale(scale * model(torch.randn(8, 4)).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()
        return values_of(model).tolist()

    assert lamellar.run(main, 1, args=(True,)) == lamellar.run(main, 1, args=(False,))


def test_different_models_are_refused():
    def main(world):
        import torch

        from lamellar.torch import Gossip

        Gossip(torch.optim.SGD(torch.nn.Linear(2, 2 + world.my_pe).parameters()))

    with pytest.raises(lamellar.Mismatch, match="models of ranks 0 and 1 differ"):
        lamellar.run(main, 2)


@pytest.mark.parametrize("options", ["ddp", "gossip", "gossip --kill 1"])
def test_the_digits_example_learns(options):
    example = Path(__file__).parents[1] / "examples/digits.py"
    command = [LAMRUN, "-n", "3", "--keep-going", sys.executable, example, *options.split(), "--steps", "600"]
    ended = subprocess.run(command, text=True, capture_output=True, timeout=200)
    assert (ended.returncode == 0) == ("--kill" not in options), ended.stderr
    assert "PeerFailed" not in ended.stderr and "exited with code" not in ended.stderr
    accuracy, workers = re.search(r"accuracy ([\d.]+) .* with (\d) workers", ended.stdout).groups()
    assert float(accuracy) > 0.94 and workers == ("2" if "--kill" in options else "3")


@pytest.mark.parametrize("device", torch_devices())
def test_regions_and_segments_take_tensors(device):
    def main(world):
        import torch

        other, length = 1 - world.my_pe, 3 << 20
        # No wait follows this work, so a copy on another stream would be too early.
        mine = (torch.arange(2 * length, dtype=torch.float32, device=device) + world.my_pe)[::2]
        region = world.region(length, "float32")
        region.put(other, 0, mine)
        world.barrier()
        assert torch.equal(region.get(other, 0, torch.zeros_like(mine.repeat(2))[::2]), mine)

        segment = world.gossip(5, mode="acknowledged", device=device)
        segment.vector[:] = world.my_pe
        segment.push()
        segment.reduce()
        return segment.vector.device.type, segment.vector.tolist()

    assert lamellar.run(main, 2) == [(device, [0.5] * 5)] * 2
