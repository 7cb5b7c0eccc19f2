"""Spreads batches of trials over cores or a Dask cluster. The seed alone fixes the result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lmsnet.engines.batch import Batch, block_length
from lmsnet.results.method_run import MethodRun
from lmsnet_node import limits, plugins
from lmsnet_node.errors import BadInput, require
from lmsnet_node.faults.kinds import Loss
from lmsnet_node.settings import Plan
from lmsnet_node.settings.table import is_users
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.sources.users import SAMPLES_PER_CALL
from lmsnet_node.streams import BLOCK

LARGEST_BATCH = 1000
NUMBERS_PER_BATCH = 35_000_000  # 280 MB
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
    per_node = drawn_ahead + 12 * taps * plan.most_samples + 16 * taps**2 * method.filter_class.keeps_a_matrix
    per_link = (8 + 2 * method.protocol_class.kept_vectors) * taps + (
        block // 2 if any(fault.is_a(Loss) for fault in plan.faults) else 0
    )
    fitting = NUMBERS_PER_BATCH // (len(plan.members) * per_node + per_link * len(plan.layout.edges))
    batches = -(-trials // (plan.run.trials_per_batch or min(max(fitting, 1), LARGEST_BATCH)))
    return [trials // batches + (index < trials % batches) for index in range(batches)]


def require_bounded_time(plan: Plan) -> None:
    """Virtual members send heartbeats while they wait for their timetable, which only timed faults make them keep."""
    if not plan.rate_hz or not (plan.has_timed_faults or plan.method.runs_free):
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
    groups = [
        [Batch(plan, index, size, code, recording) for index, size in enumerate(batch_sizes(plan))]
        for plan, code, recording in tasks
    ]
    batches = [batch for group in groups for batch in group]
    with _results(batches, lambda share: progress(share / len(batches)), workers, scheduler) as results:
        for group in groups:
            total = next(results)
            for _ in group[1:]:
                total.merge(next(results))
            yield total


@contextmanager
def _results(
    batches: list[Batch], progress: Callable[[float], None], workers: int | None, scheduler: str | None
) -> Iterator[Iterator[MethodRun]]:
    work = sum(len(b.plan.members) * (b.plan.run.rounds or 0) * (1 + b.trials / 100) for b in batches)
    names = {name for batch in batches for name in batch.plan.users_classes}
    if scheduler:
        plugins.require_portable(names)
    elif any(name in plugins.PASSED and not plugins.PASSED[name].source for name in names):
        workers = 1
    if not scheduler and (workers == 1 or len(batches) == 1 or (work < WORTH_A_PROCESS and not workers)):
        yield (batch.run(progress) for batch in batches)
        return
    import joblib

    def reported(results: Iterator[MethodRun]) -> Iterator[MethodRun]:
        for result in results:
            progress(1.0)
            yield result

    with _cluster(scheduler), joblib.parallel_config("dask" if scheduler else "loky"):
        jobs = -1 if scheduler else min(workers or joblib.cpu_count(), len(batches))
        parallel = joblib.Parallel(jobs, return_as="generator", batch_size=1, max_nbytes=None)
        results = reported(parallel(joblib.delayed(Batch.run)(batch) for batch in batches))
        yield results
        next(results, None)  # lets joblib see its end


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
