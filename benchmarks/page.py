"""What the live page costs a run, and what a long run costs the page's server."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.tools import BIN, RING, Finding, scratch, settings

RATE_HZ, ROUNDS = 200, 3000


@contextmanager
def _watched(**values: object) -> Iterator[tuple[Path, Any, Any]]:
    """A run with its page open and a node selected: its summary's path, the server, and the browser."""
    from playwright.sync_api import sync_playwright  # only scripts/setup dev installs it

    with scratch() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        command = [BIN / "lmsnet", "run", *RING, *settings(**values), "--web", "--no-report", "--out", folder / "run"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                page = browser.new_page()
                page.goto(server.stdout.readline().strip())
                page.locator("select").select_option("Node 1")
                yield folder / "run" / "summary.json", server, browser
            finally:
                server.terminate()


def _resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


def _signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        os.kill(pid, number)


def page() -> Iterator[Finding]:
    for state in ("open", "frozen"):
        with _watched(rate_hz=RATE_HZ, rounds=ROUNDS) as (summary, _, browser):
            processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
            frozen = [process["id"] for process in processes] * (state == "frozen")
            _signal_all(frozen, signal.SIGSTOP)
            while not summary.exists():
                time.sleep(0.2)
            _signal_all(frozen, signal.SIGCONT)
            method = json.loads(summary.read_text())["methods"]["atc"]
        detail = f"longest stall {method['longest_stall_s']:.3f} s"
        yield Finding(f"8 nodes beside a page that is {state}: pace", method["rounds_per_s"] / RATE_HZ, detail, 0.99)
    with _watched(rate_hz=0, rounds=1_000_000, nodes=2) as (summary, server, _):
        sizes = []
        while not summary.exists():
            time.sleep(1)
            sizes.append(_resident_mb(server.pid))
    early, late = sizes[len(sizes) // 4], max(sizes[len(sizes) // 4 :])
    detail = f"{late:.0f} and {early:.0f} MB, in {len(sizes)} s"
    yield Finding("the server's memory, a million rounds over a quarter", late / early, detail, at_most=1.05)
