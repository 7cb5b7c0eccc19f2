from dataclasses import replace

import numpy as np
import pytest

import lmsnet
from lmsnet.engines.events import VirtualNetwork
from lmsnet.experiment.study import resolve
from lmsnet_coordinator.assembly import NetworkAssembly
from lmsnet_node.settings import Data
from lmsnet_node.sources.lines import Lines
from lmsnet_node.sources.live import Live
from recordings import real_task
from support import db

ROUNDS_PER_ROW = 200
HOURS = 200  # of 744, since nearly all the time goes on the rounds between rows


class Fed(Live):
    """Gets one line of text every so many rounds, each sensor at a moment of its own."""

    def __init__(self, data, columns, offset):
        super().__init__(data, True, pytest.fail)
        self._rows, self._columns, self._offset = Lines(data, pytest.fail), columns, offset
        self._rows.parse(",".join(data.used_columns()))

    def take(self, round_):
        step, phase = divmod(round_, ROUNDS_PER_ROW)
        if phase == self._offset and (row := self._rows.parse(",".join(map(str, self._columns[step])))):
            self.put(row)
        return super().take(round_)


def scored(done):
    return done.errors if done.samples.scored is None else done.errors[done.samples.scored]


def test_slow_live_sensors_predict_like_the_recorded_run():
    experiment = real_task("molene", {}, run={"rounds": HOURS - 24})
    study = resolve(experiment)
    plan, columns = study.plans[-1], study.recording.columns
    run = replace(plan.run, rounds=HOURS * ROUNDS_PER_ROW)
    plan = replace(plan, run=run, model=replace(plan.model, live=True))
    errors = []

    def watch(member, poll):
        errors.extend(e for done in poll.rounds for e in scored(done))

    sources = {k: Fed(study.tables.data, sensor, offset=9 * k) for k, sensor in enumerate(columns)}
    VirtualNetwork(NetworkAssembly(plan), watch, sources).run()
    assert len(errors) == sum(
        study.recording.source(k).complete[: HOURS - 24].sum() - 1
        for k in range(22)
        if study.recording.source(k).complete.any()
    )
    assert db(np.mean(np.square(errors))) == pytest.approx(
        lmsnet.simulate(experiment)["atc"].summary["mse_db"], abs=0.3
    )


@pytest.mark.parametrize(
    ("decimal", "cell", "number"),
    [(".", "1,234", 1234), (",", "1.234,5", 1234.5), (",", "1,234", 1.234), (None, "2,5", 2.5)],
)
def test_live_numbers_follow_the_decimal_sign(decimal, cell, number):
    rows = Lines(Data(target="d", inputs={"x": 0}, intercept=False, decimal=decimal), pytest.fail)
    assert [rows.parse(line) for line in ("x;d", f"7;{cell}")] == [None, [number, 7]]
