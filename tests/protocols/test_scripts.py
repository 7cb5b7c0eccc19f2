"""Fault scenarios in virtual time, each with what every member must then do by docs/faults.md and docs/schedules.md.

All run at one round a second, so round r begins at r seconds, and a peer times out after 2 s of silence. A kill or a
pause "in round 10" strikes as soon as the node has ended round 9. That is at 9 s in lock-step and on a ring. Under
async it is at 10 s, since a round stays open until the next is due. Faults end well between two rounds, so that no
expected value hangs on which of two nodes ticks first.
"""

from collections import defaultdict

import numpy as np
import pytest

import lmsnet
from lmsnet.engines.events import VirtualNetwork
from lmsnet_coordinator.build import NetworkBuilder
from lmsnet_node.graph import COORDINATOR
from lmsnet_node.member.events import Joined, LeftBehind, NeighboursChanged, SuccessorChosen
from support import plan_of

LINE = {"edges": [[0, 1], [1, 2]]}
TIMEOUT_S = 2


class Transcript:
    """What each member did in a run. All the dicts are by member.

    `events` holds lines such as "10: loses 1", where 10 is the round that the member was in, or was about to begin.
    Whom a boot meets before it has done a round is left out, since that is only the order in which links open.
    """

    def __init__(self, members):
        self.events = {member: [] for member in members}
        self.done = {member: {} for member in members}  # each round's RoundDone, by its number
        self.joins = {member: [] for member in members}  # the events themselves
        self._alive = defaultdict(list)  # the peers that each boot last knew to be alive
        self._has_begun = set()  # the boots that have done a round

    def watch(self, member, poll):
        for event in poll.events:
            for text in self._describe(member, event):
                self.events[member.id].append(f"{event.round}: {text}")
        for done in poll.rounds:
            assert done.round > max(self.done[member.id], default=-1), "a round was repeated"
            self.done[member.id][done.round] = done
            self._has_begun.add(member)

    def _describe(self, member, event):
        has_begun = member in self._has_begun
        match event:
            case NeighboursChanged():
                if has_begun:
                    yield from (f"loses {name(peer)}" for peer in event.lost)
                    yield from (f"hears {name(peer)}" for peer in event.alive if peer not in self._alive[member])
                self._alive[member] = event.alive
            case SuccessorChosen() if has_begun:
                yield f"passes to {event.node}"
            case LeftBehind():
                yield "is left behind"
            case Joined() if event.round > 0:
                self.joins[member.id].append(event)
                yield "joins"

    @property
    def rounds(self):
        """The rounds that each member did, such as "0-9, 15-29"."""
        return {member: as_ranges(done) for member, done in self.done.items()}

    @property
    def missed(self):
        """The rounds in which each member lacked a message, in the same form."""
        return {
            member: as_ranges(round_ for round_, record in done.items() if record.missed)
            for member, done in self.done.items()
        }

    def waits(self, member):
        """Return how long a member was held up, for each round in which that was over a tenth of a second."""
        return {round_: record.wait_s for round_, record in self.done[member].items() if record.wait_s > 0.1}

    def state(self, member, round_):
        return self.done[member][round_].state


def name(member):
    return "the coordinator" if member == COORDINATOR else member


def as_ranges(rising_numbers):
    """Return "0-2, 5" for 0, 1, 2 and 5."""
    runs = []
    for number in rising_numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def play(method, network, fault, rounds=30, timeout_s=TIMEOUT_S):
    """Run one fault to the end in virtual time, check that every member finishes, and return the transcript."""
    run = {"rounds": rounds, "rate_hz": 1, "timeout_s": timeout_s}
    plan = plan_of(lmsnet.Experiment(run=run, network=network, method=[method], fault=[fault]))
    transcript = Transcript(plan.members)
    virtual = VirtualNetwork(NetworkBuilder(plan), transcript.watch)
    virtual.run(until=rounds + 10)
    assert {process.state for process in virtual.processes.values()} == {"finished"}
    return transcript


def kill(node, restart_after_s):
    return {"kind": "kill", "node": node, "round": 10, "restart_after_s": restart_after_s}


def pause(node, for_s):
    return {"kind": "pause", "node": node, "round": 10, "for_s": for_s}


def cut(a, b, until=None):
    return {"kind": "cut", "links": [[a, b]], "round": 10, "until": until}


# Lock-step, on the line 0 - 1 - 2.

LOCK_STEP = {"protocol": "atc"}


def test_in_lock_step_a_restarted_node_joins_at_its_neighbours_round_with_their_mean():
    """Node 1 is dead from 9 s to 14.5 s, when the others have done round 14."""
    run = play(LOCK_STEP, LINE, kill(1, restart_after_s=5.5))
    assert run.events == {
        0: ["10: loses 1", "15: hears 1"],
        1: ["15: joins"],
        2: ["10: loses 1", "15: hears 1"],
    }
    assert run.rounds == {0: "0-29", 1: "0-9, 15-29", 2: "0-29"}
    assert run.missed == {0: "10-14", 1: "", 2: "10-14"}
    assert run.waits(0) == run.waits(2) == {}  # a closed connection counts as silence at once
    joined_with = run.joins[1][0].memory["learner"]["state"]
    assert joined_with == pytest.approx((run.state(0, 14) + run.state(2, 14)) / 2)


def test_in_lock_step_a_pause_within_the_timeout_only_makes_the_neighbours_wait():
    """Node 1 is frozen from 9 s to 10.5 s, so it is half a second late for round 10."""
    run = play(LOCK_STEP, LINE, pause(1, for_s=1.5))
    assert run.events == {0: [], 1: [], 2: []}
    assert run.rounds == {0: "0-29", 1: "0-29", 2: "0-29"}
    assert run.missed == {0: "", 1: "", 2: ""}
    assert run.waits(0) == pytest.approx({10: 0.5}, abs=0.01)


def test_in_lock_step_a_node_that_thaws_a_few_rounds_behind_catches_up():
    """Node 1 is frozen from 9 s to 12.25 s. The others give up on it at 11 s, and have done round 12 when it thaws."""
    run = play(LOCK_STEP, LINE, pause(1, for_s=3.25))
    assert run.events == {
        0: ["10: loses 1", "13: hears 1"],
        1: [],  # it does not blame the others for its own freeze
        2: ["10: loses 1", "13: hears 1"],
    }
    assert run.rounds == {0: "0-29", 1: "0-29", 2: "0-29"}
    assert run.missed == {0: "10-12", 1: "", 2: "10-12"}
    assert run.waits(0) == pytest.approx({10: 1.0}, abs=0.01)


def test_in_lock_step_a_node_that_thaws_over_64_rounds_behind_rejoins():
    """Node 1 is frozen from 9 s to 79.25 s, when the others have done round 79."""
    run = play(LOCK_STEP, LINE, pause(1, for_s=70.25), rounds=90)
    assert run.events == {
        0: ["10: loses 1", "80: hears 1"],
        1: ["10: is left behind", "80: joins"],
        2: ["10: loses 1", "80: hears 1"],
    }
    assert run.rounds == {0: "0-89", 1: "0-9, 80-89", 2: "0-89"}
    assert run.missed == {0: "10-79", 1: "", 2: "10-79"}


def test_in_lock_step_the_ends_of_a_cut_link_time_out_once_and_meet_again_when_it_heals():
    """Nothing of rounds 10 to 19 passes between nodes 0 and 1. Node 2 is held up with node 1, but loses nobody."""
    run = play(LOCK_STEP, LINE, cut(0, 1, until=20))
    assert run.rounds == {0: "0-29", 1: "0-29", 2: "0-29"}
    assert run.events[2] == []
    assert run.missed[2] == ""
    for node, other in ((0, 1), (1, 0)):
        # Neither waits in round 20 for a peer that it has given up on. So whichever ticks first ends that round alone.
        assert (run.missed[node], run.events[node]) in [
            ("10-19", [f"10: loses {other}", f"20: hears {other}"]),
            ("10-20", [f"10: loses {other}", f"21: hears {other}"]),
        ]
        # The last heartbeat to pass came at most a quarter of the timeout before round 10.
        assert list(run.waits(node)) == [10]
        assert 0.75 * TIMEOUT_S <= run.waits(node)[10] <= TIMEOUT_S + 0.01


# Async, on the same line.

ASYNC = {"protocol": "atc", "schedule": "async"}


def ticks_on_time(run, node):
    """Return whether each of a node's rounds ended a whole number of seconds after its first."""
    first = run.done[node][0]
    return all(done.time_s - first.time_s == pytest.approx(done.round, abs=0.01) for done in run.done[node].values())


def test_under_async_a_restarted_node_joins_with_its_neighbours_next_round():
    """Node 1 is dead from 10 s to 14.5 s, when the others are in the middle of round 14."""
    run = play(ASYNC, LINE, kill(1, restart_after_s=4.5))
    assert run.events == {
        0: ["10: loses 1", "14: hears 1"],
        1: ["15: joins"],
        2: ["10: loses 1", "14: hears 1"],
    }
    assert run.rounds == {0: "0-29", 1: "0-9, 15-29", 2: "0-29"}
    assert run.missed == {0: "10-14", 1: "", 2: "10-14"}
    assert ticks_on_time(run, 0)


def test_under_async_nobody_waits_for_a_frozen_node_and_it_skips_to_the_present_round():
    """Node 1 is frozen from 10 s to 12.5 s, with round 10 open. The timeout is so long that it counts as alive."""
    run = play(ASYNC, LINE, pause(1, for_s=2.5), timeout_s=20)
    assert run.events == {0: [], 1: [], 2: []}
    assert run.rounds == {0: "0-29", 1: "0-10, 12-29", 2: "0-29"}
    assert run.missed[0] == run.missed[2] == "10-11"  # an old message is never used again
    assert ticks_on_time(run, 0)


def test_under_async_a_cut_link_is_missed_in_exactly_its_rounds():
    """Nothing of rounds 10 to 14 passes between nodes 0 and 1, which is too short a time for a timeout of 20 s."""
    run = play(ASYNC, LINE, cut(0, 1, until=15), timeout_s=20)
    assert run.events == {0: [], 1: [], 2: []}
    assert run.rounds == {0: "0-29", 1: "0-29", 2: "0-29"}
    assert run.missed == {0: "10-14", 1: "10-14", 2: ""}
    assert ticks_on_time(run, 0)
    assert ticks_on_time(run, 1)


# The ring 0 -> 1 -> 2 -> 3 -> 0.

RING = {"protocol": "incremental"}


def test_on_a_ring_a_token_that_dies_with_its_holder_is_offered_again():
    """Node 2 dies at 9 s with the token of lap 9, so node 1 offers its own output of that lap to node 3.

    Node 2 returns at 14.5 s, and is offered node 1's last output, of lap 14. Node 3 has done that lap, and drops it.
    """
    run = play(RING, {"nodes": 4}, kill(2, restart_after_s=5.5))
    assert run.events == {
        0: ["10: loses 2", "15: hears 2"],
        1: ["10: loses 2", "10: passes to 3", "15: hears 2", "15: passes to 2"],
        2: ["14: joins"],
        3: ["9: loses 2", "15: hears 2"],
    }
    assert run.rounds == {0: "0-29", 1: "0-29", 2: "0-9, 14-29", 3: "0-29"}


def test_on_a_ring_the_token_goes_round_a_frozen_member():
    """Node 2 is frozen from 9 s to 12.25 s, with the token of lap 9. The others go on without it by 11 s."""
    run = play(RING, {"nodes": 4}, pause(2, for_s=3.25))
    assert run.events[1] == ["10: loses 2", "10: passes to 3", "13: hears 2", "13: passes to 2"]
    assert run.events[2] == ["12: joins"]
    assert run.rounds == {0: "0-29", 1: "0-29", 2: "0-9, 12-29", 3: "0-29"}


def test_on_a_ring_a_member_that_a_cut_leaves_outside_learns_alone():
    """From lap 10 on nothing passes between nodes 1 and 2, so no token reaches node 2."""
    run = play(RING, {"nodes": 4}, cut(1, 2))
    handovers = [line for line in run.events[1] if "passes to" in line]
    assert handovers == ["11: passes to 3"]  # it has done lap 10, whose token was lost, and offers that again
    assert run.rounds == {0: "0-29", 1: "0-29", 2: "0-29", 3: "0-29"}
    assert run.missed == {0: "", 1: "", 2: "10-29", 3: ""}


# Two sensors and a coordinator.

CENTER = {"protocol": "center"}


def test_sensors_learn_alone_until_the_coordinator_returns():
    """The coordinator is dead from 9 s to 14.5 s."""
    run = play(CENTER, {"nodes": 2}, kill("coordinator", restart_after_s=5.5))
    assert run.events == {
        0: ["10: loses the coordinator", "15: hears the coordinator"],
        1: ["10: loses the coordinator", "15: hears the coordinator"],
        COORDINATOR: ["15: joins"],
    }
    assert run.rounds == {0: "0-29", 1: "0-29", COORDINATOR: "0-9, 15-29"}
    assert run.missed == {0: "10-14", 1: "10-14", COORDINATOR: ""}
    differing = [round_ for round_ in range(30) if not np.array_equal(run.state(0, round_), run.state(1, round_))]
    assert as_ranges(differing) == "10-14"


def test_the_coordinator_goes_on_without_a_frozen_sensor():
    """Sensor 1 is frozen from 9 s to 12.25 s. The coordinator gives up on it at 11 s, and sensor 0 waits as long."""
    run = play(CENTER, {"nodes": 2}, pause(1, for_s=3.25))
    assert run.events == {0: [], 1: [], COORDINATOR: ["10: loses 1", "13: hears 1"]}
    assert run.rounds == {0: "0-29", 1: "0-29", COORDINATOR: "0-29"}
    assert run.missed == {0: "", 1: "", COORDINATOR: "10-12"}
    assert run.waits(0) == pytest.approx({10: 1.0}, abs=0.01)
