"""Every call returns or raises, and no query or newcomer ends a healthy node."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lmsnet import AsyncNode, BadInput, Node
from lmsnet_deploy.status_client import ask
from lmsnet_node.live.source import LONGEST_QUEUE
from lmsnet_node.runtime.addresses import Address
from lmsnet_node.runtime.keys import Key
from support import free_ports, until


def waiting_for_a_peer():
    """Return the options of a node that takes no reading for a long while."""
    own, absent = free_ports(2)
    return {"id": 0, "peers": {1: absent}, "listen": own, "start_timeout_s": 250}


@pytest.mark.asyncio
async def test_cancelled_feeds_do_not_block_the_event_loop():
    async with AsyncNode(**waiting_for_a_peer()) as node:
        for _ in range(LONGEST_QUEUE + 20):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(node.feed(20.0), 0.001)
        assert (await node.status())["status"] == "starting"


@pytest.mark.asyncio
@pytest.mark.parametrize("after_s", [0, 0.003])
async def test_a_cancelled_start_leaves_no_node(after_s):
    async def use():
        async with AsyncNode(57, listen=free_ports(1)[0]):
            await asyncio.sleep(100)

    task = asyncio.create_task(use())
    await asyncio.sleep(after_s)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_default_executor()
    assert "lmsnet node 57" not in [thread.name for thread in threading.enumerate()]


def test_closing_a_node_ends_every_feed_that_waits():
    count = LONGEST_QUEUE + 10
    with ThreadPoolExecutor(count) as pool:
        with Node(**waiting_for_a_peer()) as node:
            feeds = [pool.submit(node.feed, 20.0) for _ in range(count)]
            until(lambda: all(feed.running() for feed in feeds))
        assert all(isinstance(feed.exception(10), RuntimeError) for feed in feeds)


def test_a_forked_child_gets_an_error():
    def feed_in_child():
        with pytest.raises(RuntimeError, match="after the fork"):
            node.feed(2.0)
        node.close()

    with Node(0, listen=free_ports(1)[0]) as node:
        child = multiprocessing.get_context("fork").Process(target=feed_in_child, daemon=True)
        child.start()
        child.join(20)
        assert child.exitcode == 0
        assert node.feed(1.0).target == 1.0


@pytest.mark.parametrize("first", [np.int64(2024052000), np.float32(5), np.datetime64("2026-01-01")])
def test_any_time_can_be_told_to_a_query(first):
    port = free_ports(1)[0]
    with Node(0, listen=port) as node:
        for step in range(3):
            node.feed(20.0 + step, time=first + step)
        assert ask(0, Address("127.0.0.1", port), None, "detail").last["target"] == 22.0
        assert node.feed(20.0, time=first + 3).target == 20.0


def test_a_query_without_the_key_always_returns(tmp_path):
    Key.generate().write(tmp_path / "lab.key")
    port = free_ports(1)[0]
    with Node(0, listen=f"127.0.0.1:{port}", key="lab.key"):
        assert {ask(0, Address("127.0.0.1", port), None).status for _ in range(300)} == {"unreachable"}


def test_a_newcomer_that_disagrees_does_not_end_nodes_that_have_had_no_reading():
    a, b, c = free_ports(3)
    with Node(0, {1: b, 2: c}, listen=a, target="temp") as first, Node(1, {0: a}, listen=b, target="temp"):
        until(lambda: first.status()["status"] == "ok")
        with pytest.raises(BadInput, match="target"), Node(2, {0: a}, listen=c, target="tmep") as newcomer:
            newcomer.feed(1.0)
        assert first.feed(20.0).target == 20.0


def test_a_filter_that_exits_fails_the_call():
    class Quitter:
        def adapt(self, w, u, d):
            raise SystemExit

    with Node(0, listen=free_ports(1)[0], filter=Quitter) as node, pytest.raises(RuntimeError, match=r"sys\.exit"):
        for reading in range(10):
            node.feed(reading)
