import os
import signal

import numpy as np
import pytest

import lamellar


def test_regular_graphs_reach_the_mean():
    def main(world):
        for graph in ["all_to_all", "ring", "exponential", "halton", "random"]:
            with world.gossip(100, "float64", graph, mode="acknowledged", seed=3) as segment:
                segment.vector[:] = world.my_pe
                for _ in range(60):
                    segment.push()
                    segment.reduce()
                assert np.allclose(segment.vector, 1.5), graph
                assert segment.wait() == 0

    lamellar.run(main, 4)


def test_other_graphs_have_their_edges():
    def main(world):
        graphs = [
            {"graph": "parameter_server", "server": 1},
            {"graph": "one_to_all", "source": 2},
            {"graph": "none"},
            {"graph": [(0, 2), (1, 2)]},
            {"graph": "random", "degree": 2},
        ]
        return [world.gossip(1, **graph).targets for graph in graphs]

    assert lamellar.run(main, 3) == [
        [[1], [], [], [2], [1, 2]],
        [[0, 2], [], [], [2], [0, 2]],
        [[1], [0, 1], [], [], [0, 1]],
    ]


@pytest.mark.parametrize("mode", ["asynchronous", "notify", "acknowledged"])
def test_reductions(mode):
    def weigh(part, values, source):
        part += 10 * source * values

    def main(world):
        results = []
        for reduction in ["average_with_own", "average", "sum", weigh]:
            segment = world.gossip(3, graph="all_to_all", mode=mode, reduction=reduction)
            segment.vector = np.full(3, [3, 6, 12][world.my_pe])
            assert segment.push(1, 2) == 2 * 2 * 4
            segment.end()
            world.barrier()
            assert segment.reduce() == (2, range(1, 3), True)
            results.append(segment.vector.tolist())
        return results

    assert lamellar.run(main, 3)[0] == [[3, 7, 7], [3, 9, 9], [3, 18, 18], [3, 303, 303]]


def test_nobody_waits_for_a_neighbour_that_has_died_or_ended():
    def main(world):
        segment = world.gossip(4, graph="all_to_all", mode="acknowledged")
        world.barrier()
        if world.my_pe == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if world.my_pe == 2:
            # The view keeps the vector alive, and must not keep the edges open.
            return segment.vector
        while not segment.reduce().has_ended:
            segment.push()
        return 1 in segment.failed_neighbours

    assert lamellar.run(main, 3, keep_going=True)[0] is True


def test_mistakes_are_named():
    def main(world):
        segment, closed = world.gossip(4, graph="none"), world.gossip(4)
        closed.close()
        for call, error, cause in [
            (lambda: world.gossip(4, graph="mesh"), ValueError, "graph must be one of"),
            (lambda: world.gossip(4, mode="eager"), ValueError, "mode must be one of"),
            (lambda: world.gossip(4, reduction="max"), ValueError, "reduction must be one of"),
            (lambda: world.gossip(4, "int32"), TypeError, "float32 or float64"),
            (lambda: world.gossip(4, graph=[(0, 5)]), lamellar.InvalidPe, "leaves the team"),
            (lambda: world.gossip(4 + world.my_pe), lamellar.Mismatch, "4 ×.*5 ×"),
            (lambda: segment.push(3, 2), IndexError, "out of bounds"),
            (lambda: segment.push(to=0), lamellar.InvalidPe, "no edge"),
            (closed.push, lamellar.Mismatch, "closed"),
        ]:
            with pytest.raises(error, match=cause):
                call()

    lamellar.run(main, 2)
