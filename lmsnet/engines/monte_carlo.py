"""Spreads batches of trials over cores or a Dask cluster. The seed alone fixes the result."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from lmsnet.engines.batch import Batch, block_length, run_together
from lmsnet.engines.workers import available_cores, results_of
from lmsnet.results.error_sums import MOST_CELLS
from lmsnet.results.method_run import MethodRun
from lmsnet_node import limits
from lmsnet_node.errors import require
from lmsnet_node.faults.kinds import Loss
from lmsnet_node.plugins import loading
from lmsnet_node.plugins.adapters import SAMPLES_PER_CALL
from lmsnet_node.settings import Plan
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.streams import BLOCK
from lmsnet_node.table import is_users

LARGEST_BATCH = 1000
NUMBERS_PER_BATCH = 35_000_000  # 280 MB
LARGE_NODE, MOST_PARTS = 8192, 32  # numbers in a node's round, beside which the interpreter's time is small
LARGE_NETWORK = 50_000  # numbers in a round, from which two processes beat a thread that draws ahead
WORTH_A_PROCESS = 40_000  # node-rounds

SimulationInput = tuple[Plan, Path | None, list[Recorded]]  # with its code folder and its recording


def batch_sizes(plan: Plan) -> list[int]:
    """From the experiment alone, never from the number of workers."""
    taps, trials, method = plan.model.taps, plan.run.trials, plan.method
    if is_users(method.weights) and (plan.faults_of(Loss) or method.protocol_class.may_stay_silent):
        return [1] * trials  # a user's rule is told who was heard, and each trial hears others
    block = block_length(plan, trials)
    drawn_ahead = 1500 if block == BLOCK else block * (taps + 6) * plan.most_samples
    drawn_ahead += 3 * SAMPLES_PER_CALL * (2 * taps + 1) * plan.has_users_signal
    losses = len(plan.layout.edges) * (block // 2) * any(fault.is_a(Loss) for fault in plan.faults)
    fitting = NUMBERS_PER_BATCH // (len(plan.members) * drawn_ahead + losses + _held_numbers(plan))
    batches = -(-trials // (plan.run.trials_per_batch or min(max(fitting, 1), LARGEST_BATCH)))
    if not plan.run.trials_per_batch:
        per_node = trials * taps * plan.most_samples
        # Each half of a crowd would draw twice as far ahead, and so need the memory of the whole.
        halves = 2 * (block == BLOCK and per_node * len(plan.layout.nodes) >= LARGE_NETWORK)
        parts = min(max(per_node // LARGE_NODE, halves), trials, MOST_PARTS)
        batches = max(batches, 2 ** parts.bit_length() // 2)
    return [trials // batches + (index < trials % batches) for index in range(batches)]


def _held_numbers(plan: Plan) -> int:
    """By one trial, beside its samples."""
    taps, method = plan.model.taps, plan.method
    per_node = 12 * taps * plan.most_samples + 16 * taps**2 * method.filter_class.keeps_a_matrix
    return len(plan.members) * per_node + len(plan.layout.edges) * (8 + 2 * method.protocol_class.kept_vectors) * taps


def require_bounded_time(plan: Plan) -> None:
    """Virtual members send heartbeats while they wait for their timetable, which only timed faults make them keep."""
    if not plan.rate_hz or not (plan.has_timed_faults or plan.method.is_async):
        return
    seconds = (plan.run.rounds or 0) / plan.rate_hz
    heartbeats = 4 * seconds / plan.run.silence_s * (len(plan.members) + 2 * len(plan.layout.edges))
    require(
        heartbeats <= limits.VIRTUAL_HEARTBEATS,
        f"rate_hz is {plan.rate_hz}, so the simulation would span {seconds:,.0f} s, with over "
        f"{limits.VIRTUAL_HEARTBEATS:,} heartbeats; raise rate_hz or timeout_s",
    )


def simulate_all(
    tasks: Sequence[SimulationInput],
    progress: Callable[[float], None] = lambda share: None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[MethodRun]:
    """One result per task, in order. `progress` gets each further share of the whole."""
    by_task = [
        [Batch(plan, index, size, code, recording) for index, size in enumerate(batch_sizes(plan))]
        for plan, code, recording in tasks
    ]
    batches = [batch for of_task in by_task for batch in of_task]
    cores = _cores(batches, workers, scheduler)
    companies = _companies(batches, len(batches) if scheduler else cores)
    processes = min(cores, len(companies))
    jobs = [partial(run_together, company, cores // processes) for company in companies]
    task_of = {id(batch): at for at, of_task in enumerate(by_task) for batch in of_task}
    totals, left, told = dict[int, MethodRun](), list(map(len, by_task)), 0
    with results_of(jobs, lambda share: progress(share / len(jobs)), processes, scheduler) as results:
        for company, runs in zip(companies, results, strict=True):
            for batch, run in zip(company, runs, strict=True):
                if totals.setdefault(at := task_of[id(batch)], run) is not run:
                    totals[at].merge(run)
                left[at] -= 1
            while told < len(left) and not left[told]:
                yield totals.pop(told)
                told += 1


def _cores(batches: list[Batch], workers: int | None, scheduler: str | None) -> int:
    work = sum(
        len(b.plan.members) * (b.plan.run.rounds or 0) * (1 + b.trials * b.plan.model.taps * b.plan.most_samples / 400)
        for b in batches
    )
    names = {name for batch in batches for name in batch.plan.users_classes}
    if scheduler:
        loading.require_portable(names)
    elif any(name in loading.PASSED and not loading.PASSED[name].source for name in names):
        return 1
    return workers or (1 if work < WORTH_A_PROCESS else available_cores())


def _companies(batches: list[Batch], cores: int) -> list[list[Batch]]:
    """Batches that take the same samples run side by side, as far as memory allows and all cores have work.

    Each task's batches stay in their order, so that they are summed alike on any machine.
    """
    alike: dict[object, list[Batch]] = {}
    for batch in batches:
        alike.setdefault(batch.samples or id(batch), []).append(batch)
    companies = []
    for same in alike.values():
        plan, pieces = same[0].plan, -(-cores // len(alike))
        each = max(batch.trials * _held_numbers(batch.plan) for batch in same)
        each += 6 * min(len(plan.members) * (plan.run.rounds or 0), MOST_CELLS)
        size = min(-(-len(same) // pieces), max(NUMBERS_PER_BATCH // each, 1))
        companies += [same[start : start + size] for start in range(0, len(same), size)]
    return sorted(companies, key=lambda company: company[0].index)
