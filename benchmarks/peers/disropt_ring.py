"""ATC LMS on a ring of disropt agents, under mpiexec. Prints rounds per second, start-up aside."""

import sys
import time

import numpy as np
from disropt.agents import Agent
from disropt.utils.graph_constructor import metropolis_hastings, ring_graph
from mpi4py import MPI

TAPS, MU, WARM_UP = 10, 0.01, 100


def main(rounds: int) -> None:
    rank, adjacency = MPI.COMM_WORLD.rank, ring_graph(MPI.COMM_WORLD.size)
    near = np.flatnonzero(adjacency[rank]).tolist()
    agent = Agent(in_neighbors=near, out_neighbors=near, in_weights=metropolis_hastings(adjacency)[rank].tolist())
    draw, truth = np.random.default_rng(rank).standard_normal, np.full(TAPS, TAPS**-0.5)
    inputs = draw((WARM_UP + rounds, TAPS))
    w, began = np.zeros(TAPS), 0.0
    for index, (u, d) in enumerate(zip(inputs, inputs @ truth + 0.1 * draw(len(inputs)), strict=True)):
        if index == WARM_UP:
            began = time.perf_counter()
        psi = w + MU * (d - u @ w) * u
        w = agent.in_weights[rank] * psi
        for peer, theirs in agent.neighbors_exchange(psi).items():
            w += agent.in_weights[peer] * theirs
    assert np.abs(w - truth).max() < 0.05
    if rank == 0:
        print(rounds / (time.perf_counter() - began))


if __name__ == "__main__":
    main(int(sys.argv[1]))
