"""Tries a user's classes for a few rounds, to find the slips that would give a simulation wrong numbers.

With several trials, arrays have a leading axis that a sensor's lack. Code that forgets it may still run. So a trial's
result is compared with what it becomes when only the other trials' samples change.
"""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from msgspec import structs

from lmsnet.engines import groups
from lmsnet.engines.arrays import ArrayEngine
from lmsnet_node.arrays import Array
from lmsnet_node.build import Builder
from lmsnet_node.errors import Diverged, traceback_of
from lmsnet_node.round.checks import LAST_AXIS
from lmsnet_node.sources.samples import Samples, Source

FEWEST_ROUNDS, MOST_ROUNDS, NODE_ROUNDS = 16, 128, 1024
WATCHED = 1  # a trial that neither [0] nor [-1] picks
SEEDED = "use node.normal and node.uniform, or a filter's `random`"
ADVICE = (
    f"In the simulator, arrays have a leading axis of trials. So {LAST_AXIS}, and choose with np.where, not with `if`. "
    "Or set trials_per_batch = 1, which runs the trials one by one."
)


@dataclass(frozen=True)
class Verdict:
    may_group: bool = True
    mistake: str = ""
    remark: str = ""
    fails_anyway: bool = False  # the trials are not to blame, and a single one will name the node and the round


def check_vectorisation(builder: Builder) -> Verdict:
    if not builder.trials:
        return Verdict(may_group=False)  # so there is no such axis
    plan = builder.plan
    names = " or ".join(name.rpartition(":")[2] for name in plan.method.users_classes)
    # A count of trials that no other axis has, so that nothing broadcasts by chance.
    taken = {plan.model.taps, plan.run.samples_per_round, *(len(plan.peers(k)) for k in plan.layout.nodes)}
    small = replace(builder, trials=(next(trials for trials in count(3) if trials not in taken),))
    try:
        first, again, beside_others = (_play(small, shaken=shaken) for shaken in (False, False, True))
        is_seeded = _agree(first, _play(small, global_seed=1))
    except Diverged:
        return Verdict(may_group=False)
    except Exception as error:
        if not _runs_as_on_a_sensor(builder):
            return Verdict(may_group=False, fails_anyway=True)
        return Verdict(False, f"{traceback_of(error, True)}{ADVICE}")
    if not _agree(first, again):
        return Verdict(False, remark=f"`seed` does not fix the numbers of {names}, so it is not checked; {SEEDED}.")
    if not _agree(first[:, WATCHED], beside_others[:, WATCHED]):
        return Verdict(False, f"{names} mixes the simulator's trials. {ADVICE}")
    if not is_seeded:
        return Verdict(False, remark=f"{names} draws from numpy's global stream, which `seed` does not fix; {SEEDED}.")
    try:
        return Verdict(groups.can_be_grouped(small) and _agree(first, _play(small, grouped=True)))
    except Exception:
        return Verdict(may_group=False)  # as code that asks `if node.id == 0` must not be


def _runs_as_on_a_sensor(builder: Builder) -> bool:
    try:
        _play(replace(builder, trials=()))
    except Exception:
        return False
    return True


def _agree(ours: Array, theirs: Array) -> bool:
    return np.allclose(ours, theirs, rtol=1e-7, atol=1e-9 * np.nanmax(abs(ours), initial=0), equal_nan=True)


def _play(builder: Builder, grouped: bool = False, shaken: bool = False, global_seed: int = 0) -> Array:
    """(nodes, trials, width): the states after some rounds."""
    plan, users_state = builder.plan, np.random.get_state()
    rounds = min(plan.run.training_rounds or 0, MOST_ROUNDS, max(NODE_ROUNDS // len(plan.members), FEWEST_ROUNDS))
    np.random.seed(global_seed)  # for a class that draws from numpy's global stream
    try:
        with np.errstate(all="ignore"), redirect_stdout(io.StringIO()):
            engine = ArrayEngine(builder, grouped=grouped)
            for seat in engine.seats if shaken else ():
                seat.source = _Shaken(seat.source)
            for round_ in range(rounds):
                engine.play(round_)
    finally:
        np.random.set_state(users_state)
    states: dict[int, Array] = {}
    for seat in engine.seats:
        state = seat.runner.learner.state
        states.update(zip(seat.nodes, state.reshape(len(seat.nodes), -1, state.shape[-1]), strict=True))
    return np.array([states[node] for node in plan.layout.nodes])


@dataclass
class _Shaken:
    """Other samples in all trials but the watched one."""

    source: Source

    def take(self, round_: int) -> Samples:
        samples = self.source.take(round_)
        is_other = np.arange(samples.d.shape[-1]) != WATCHED
        u, d = (
            np.where(is_other[:, None], 0.7 * samples.u[..., ::-1], samples.u),
            np.where(is_other, -3 * samples.d, samples.d),
        )
        return structs.replace(samples, u=u, d=d)
