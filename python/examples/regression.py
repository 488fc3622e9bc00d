"""Fits a linear model. Each PE trains on its own samples, and averages its weights with a few others' by gossip.

python regression.py
"""

import numpy as np

import lamellar

FEATURES, SAMPLES, STEPS = 200, 100, 2000
TRUTH = np.random.default_rng(0).normal(size=FEATURES)


def train(world: lamellar.World) -> float:
    """Gives this PE's relative error. No PE has enough samples to find the weights alone."""
    inputs = np.random.default_rng(1 + world.my_pe).normal(size=(SAMPLES, FEATURES))
    outputs = inputs @ TRUTH
    segment = world.gossip(FEATURES, "float64", graph="halton", mode="acknowledged")
    weights = segment.vector
    for _ in range(STEPS):
        weights -= 0.1 * inputs.T @ (inputs @ weights - outputs) / SAMPLES
        segment.push()
        segment.reduce()
    return float(np.linalg.norm(weights - TRUTH) / np.linalg.norm(TRUTH))


for pes in (1, 4):
    print(f"relative error on {pes} PEs: {max(lamellar.run(train, pes)):.3f}")
