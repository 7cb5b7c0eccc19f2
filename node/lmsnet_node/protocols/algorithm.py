"""The mathematics of a lock-step protocol, written as one round from one node's point of view."""

from collections.abc import Collection, Generator, Sequence

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.memory import Checkpointed
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.messages import Payload
from lmsnet_node.protocols.neighbourhood import Neighbourhood
from lmsnet_node.sources.samples import Samples

Send = tuple[Collection[NodeId], Array | None, Array | None]  # to whom, the vector, the side
Exchange = tuple[Sequence[Send], Sequence[NodeId]]  # what to send, and whom to expect
Heard = dict[NodeId, Payload]  # in the order of `expects`, so that arrival order cannot alter the bits
Round = Generator[Exchange, Heard, Array]


class Algorithm(Checkpointed):
    is_replayable = False  # one exchange a round, and nothing else depends on timing

    def __init__(self, learner: Learner, neighbourhood: Neighbourhood) -> None:
        self.learner, self.neighbourhood = learner, neighbourhood

    def round(self, number: int, samples: Samples) -> Round:
        """Yield each exchange and get back what was heard in it. Return the a-priori errors."""
        raise NotImplementedError

    def play(self, number: int, samples: Samples) -> Round:
        """`round`, as drivers call it: no algorithm, rule or neighbour gets to see a refused row."""
        return self.round(number, samples) if samples.refused is None else self._screened_round(number, samples)

    def _screened_round(self, number: int, samples: Samples) -> Round:
        return samples.with_refused((yield from self.round(number, self.learner.screen(samples))))

    def fits(self, data: Payload) -> bool:
        """Whether a message has the shape that this algorithm sends."""
        return data.side is None and data.vector is not None and data.vector.shape == self.learner.state.shape

    def restart(self) -> None:
        """Forget whatever is tied to the neighbours' past."""

    def gossip(self, silent: frozenset[NodeId]) -> tuple[int, ...]:
        """What to tell the neighbours, given which of them are silent."""
        return ()

    def hear_gossip(self, notes: tuple[int, ...]) -> bool:
        """Return whether there was any news."""
        return False


class Alone(Algorithm):
    """No co-operation."""

    is_replayable = True

    def round(self, number: int, samples: Samples) -> Round:
        yield from ()
        return self.learner.learn(samples)
