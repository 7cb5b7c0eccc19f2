"""The floor: a lock-step ring on bare pyzmq, with no filter, framing, encryption or fault handling."""

import multiprocessing
import time
from multiprocessing.connection import Connection

import zmq

WARM_UP, PAYLOAD_BYTES = 20, 80


def _node(parent: Connection, rounds: int) -> None:
    context = zmq.Context()
    inbox, left, right = (context.socket(kind) for kind in (zmq.PULL, zmq.PUSH, zmq.PUSH))
    inbox.rcvtimeo = 30_000
    parent.send(inbox.bind_to_random_port("tcp://127.0.0.1"))
    for link, port in zip((left, right), parent.recv(), strict=True):
        link.connect(f"tcp://127.0.0.1:{port}")
    # A neighbour can be one round ahead, so the bytes carry the round's parity.
    payloads, seen = [bytes([parity]) * PAYLOAD_BYTES for parity in (0, 1)], [0, 0]
    for count in (WARM_UP, rounds):
        began = time.process_time()
        for index in range(count):
            parity = index & 1
            left.send(payloads[parity])
            right.send(payloads[parity])
            while seen[parity] < 2:
                seen[inbox.recv()[0]] += 1
            seen[parity] = 0
        parent.send(time.process_time() - began)
        parent.recv()
    context.destroy(linger=0)


def measure(nodes: int, rounds: int) -> tuple[float, float]:
    """Rounds per second, and CPU seconds per node and round."""
    spawner = multiprocessing.get_context("spawn")
    pipes, theirs = zip(*(spawner.Pipe() for _ in range(nodes)), strict=True)
    processes = [spawner.Process(target=_node, args=(pipe, rounds), daemon=True) for pipe in theirs]
    for process in processes:
        process.start()
    ports = [pipe.recv() for pipe in pipes]
    for index, pipe in enumerate(pipes):
        pipe.send((ports[index - 1], ports[(index + 1) % nodes]))
    began = 0.0
    for _ in ("warm-up", "timed"):
        cpu_s = sum(pipe.recv() for pipe in pipes)
        wall_s, began = time.perf_counter() - began, time.perf_counter()
        for pipe in pipes:
            pipe.send(None)
    for process in processes:
        process.join()
    return rounds / wall_s, cpu_s / nodes / rounds
