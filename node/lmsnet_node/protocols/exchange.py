"""One exchange: what a node shares, and what it has then heard. `links` is its degree, in the order of the ids."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array, stack

if TYPE_CHECKING:
    from lmsnet_node.rules.base import Weighting


# What is made in every round is a Struct, which costs a fraction of a class. None of them can be part of a cycle.
class Share(Struct, gc=False):
    """What a node sends. It expects messages of the same shape in return."""

    value: Any = None  # (..., any), for every neighbour
    per_link: Any = None  # (links, ..., any), one for each
    side: Any = None  # (..., any): numbers that are no estimates, so that noise on a link spares them
    # Which links to send on, and which to wait for: a mask that broadcasts to (links, ..., 1). The two ends of a
    # link must agree, so neither may depend on the data.
    to: Any = True
    expects: Any = True

    @property
    def estimate(self) -> Any:
        """The part that the guard judges, and that a lie replaces."""
        return self.per_link if self.value is None else self.value


class Heard(Struct, gc=False):
    """What came in one exchange. Nothing old, and no zero, ever stands in for a neighbour's value."""

    own: Any  # this node's `value`
    received: Sequence[Array] | Array  # `values`, perhaps not stacked yet
    rule: "Weighting"
    mask: Array | None = None  # `arrived`, unless everything has
    per_link: Any = None  # (links, ..., any); zero where nothing came
    sides: Any = None  # each link's `side` or None, to be used only where it has arrived
    freshness: Array | None = None  # (links, ..., 1): a factor on the weights of messages that are old
    _weights: Array | None = None

    @property
    def values(self) -> Array:
        """(links, ..., any). Where nothing came, the node's own value."""
        if not isinstance(self.received, np.ndarray):
            self.received = stack(self.received) if self.received else np.empty((0, *self.own.shape), self.own.dtype)
        return self.received

    @property
    def arrived(self) -> Array:
        """Broadcasts to (links, ..., 1)."""
        return self.rule.links.every if self.mask is None else self.mask

    @property
    def weights(self) -> Array:
        """Broadcasts to (links, ..., 1): by the method's `weights`, and zero where nothing came."""
        if self._weights is None:
            self._weights = self.rule.weigh(self) * self.arrived
            if self.freshness is not None:
                self._weights = self._weights * self.freshness
        return self._weights

    def where_arrived(self, by_link: Array) -> Array:
        """The same, with zero where nothing came."""
        return by_link if self.mask is None else self.mask * by_link

    def mix(self) -> Array:
        """own + sum of weights * (values - own), so that a silent neighbour's weight stays with this node."""
        if self.freshness is None and self.rule.is_fixed:
            return self.rule.mix(self)
        return self.own + (self.weights * (self.values - self.own)).sum(0)

    def keep_only(self, arrived: Array) -> None:
        """For drivers."""
        self.mask = arrived
        if self.own is not None:
            self.received = np.where(arrived, self.values, self.own)
        if self.per_link is not None:
            self.per_link = np.where(arrived, self.per_link, 0)
