"""Runs jobs on this machine's cores, or on a Dask cluster."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from lmsnet_node.errors import BadInput

R = TypeVar("R")
Progress = Callable[[float], None]
Job = Callable[[Progress], R]
LOOK_EVERY_S = 0.2

_inherited: list[Any] = []  # what forked workers find in their memory: the jobs, and each one's progress


def available_cores() -> int:
    """LOKY_MAX_CPU_COUNT is how joblib, too, is told to use fewer."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(usable, int(os.environ.get("LOKY_MAX_CPU_COUNT") or usable)), 1)


@contextmanager
def results_of(
    jobs: Sequence[Job[R]], progress: Progress, processes: int, scheduler: str | None
) -> Iterator[Iterator[R]]:
    """In order. `progress` gets each further share of one job."""
    with ExitStack() as stack:
        if os.environ.get("OMP_NUM_THREADS") != "1":  # on arrays of these sizes, BLAS's threads only spin
            from threadpoolctl import threadpool_limits

            stack.enter_context(threadpool_limits(1))
        if processes == 1 and not scheduler:
            yield (job(progress) for job in jobs)
        elif sys.platform == "linux" and threading.active_count() == 1 and not scheduler:
            yield stack.enter_context(_by_forks(jobs, progress, processes))
        else:
            yield stack.enter_context(_by_joblib(jobs, progress, processes, scheduler))


@contextmanager
def _by_forks(jobs: Sequence[Job[R]], progress: Progress, processes: int) -> Iterator[Iterator[R]]:
    """A fork has all its imports already, but is safe only in a program without threads."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, wait

    done, others = multiprocessing.RawArray("d", len(jobs)), multiprocessing.active_children()
    _inherited[:] = jobs, done
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _become_a_worker, (os.getpid(),))

    def in_order() -> Iterator[R]:
        futures, reported = [pool.submit(_run_inherited, at) for at in range(len(jobs))], 0.0
        while futures:
            is_ready = wait(futures[:1], LOOK_EVERY_S).done
            progress((total := sum(done)) - reported)
            reported = total
            if is_ready:
                yield futures.pop(0).result()

    try:
        yield in_order()
    except BaseException:
        for worker in set(multiprocessing.active_children()).difference(others):
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        _inherited.clear()


def _become_a_worker(parent: int) -> None:
    from lmsnet_deploy.orphans import die_with

    die_with(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run_inherited(at: int) -> Any:
    jobs, done = _inherited
    return jobs[at](lambda share: done.__setitem__(at, done[at] + share))


@contextmanager
def _by_joblib(
    jobs: Sequence[Job[R]], progress: Progress, processes: int, scheduler: str | None
) -> Iterator[Iterator[R]]:
    import joblib

    def reported(results: Iterator[R]) -> Iterator[R]:
        for result in results:
            progress(1.0)
            yield result

    with _cluster(scheduler), joblib.parallel_config("dask" if scheduler else "loky"):
        parallel = joblib.Parallel(-1 if scheduler else processes, return_as="generator", batch_size=1, max_nbytes=None)
        results = reported(parallel(joblib.delayed(job)(_unheard) for job in jobs))
        yield results
        next(results, None)  # lets joblib see its end


def _unheard(share: float) -> None:
    pass


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise BadInput("--scheduler needs Dask; install it with: pip install distributed") from None
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise BadInput(f"no Dask scheduler answers at {scheduler} ({error}); check the address") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=10)
        except TimeoutError:
            raise BadInput(
                f"the Dask scheduler at {scheduler} has no worker; start one with: dask worker ADDRESS"
            ) from None
        yield
