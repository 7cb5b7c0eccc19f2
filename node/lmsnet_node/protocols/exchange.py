"""One exchange: what a node shares, and what it has then heard. `links` is its degree, in the order of the ids."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array, stack
from lmsnet_node.round.neighbourhood import Links


class Combiner(Protocol):
    """What `Heard` needs of a combination rule."""

    links: Links

    def weigh(self, heard: "Heard") -> Array: ...

    def mix(self, heard: "Heard") -> Array: ...


# What is made in every round is a Struct, which costs a fraction of a class. None of them can be part of a cycle.
class Share(Struct, gc=False):
    """What a node sends. Each array travels in its own dtype. The neighbours' must match in dtype and shape."""

    value: Any = None  # (..., any), for every neighbour
    per_link: Any = None  # (links, ..., any), one for each
    when: Any = True  # (..., 1) or (links, ..., 1). Where it is false the node stays silent, and is not missed.
    bits: Any = None  # what to count for one message, if not the size of its arrays; a number, or shaped like `when`
    # It only stands for an estimate. Lies, link noise and the guard then act in `node.claim` and `heard.decode`.
    coded: bool = False
    # How far a unit of `per_link` moves the estimate. If given, the guard also bars a neighbour for a huge one.
    leverage: Any = None

    # The rest serves the built-in protocols.
    side: Any = None  # (..., any): numbers that are no estimates, so that noise on a link spares them
    # Which links to send on, and which to wait for: a mask that broadcasts to (links, ..., 1). The two ends of a
    # link must agree, so neither may depend on the data.
    to: Any = True
    expects: Any = True

    @property
    def estimate(self) -> Any:
        """The part that the guard judges, and that a lie replaces."""
        return None if self.coded else self.per_link if self.value is None else self.value


class Heard(Struct, gc=False):
    """What came in one exchange. Nothing old, and no zero, ever stands in for a neighbour's value."""

    own: Any  # this node's `value`
    received: Sequence[Array] | Array  # `values`, perhaps not stacked yet
    rule: Combiner
    mask: Array | None = None  # `arrived`, unless everything has
    per_link: Any = None  # (links, ..., any); zero where nothing came
    sides: Any = None  # each link's `side` or None, to be used only where it has arrived
    present: Array | None = None  # `up`, unless every neighbour is there
    freshness: Array | None = None  # (links, ..., 1): a factor on the weights of messages that are old
    vet: Callable[["Heard"], None] | None = None  # for a coded share
    factor: Any = None  # that of the last `mix`
    _weights: Array | None = None

    @property
    def values(self) -> Array:
        """(links, ..., any). Where nothing came, the node's own value."""
        if not isinstance(self.received, np.ndarray):
            if self.own is None:
                raise TypeError("heard.values needs a Share with a value; what was sent per link is in heard.per_link")
            self.received = stack(self.received) if self.received else np.empty((0, *self.own.shape), self.own.dtype)
        return self.received

    @property
    def arrived(self) -> Array:
        """Broadcasts to (links, ..., 1)."""
        return self.rule.links.every if self.mask is None else self.mask

    @property
    def up(self) -> Array:
        """The same shape. False while a neighbour is gone, and at least once between two of its boots."""
        usable = self.rule.links.usable
        return usable if self.present is None else self.present & usable

    @property
    def weights(self) -> Array:
        """Broadcasts to (links, ..., 1): by the method's `weights`, and zero where nothing came."""
        if self._weights is None:
            self._weights = self.rule.weigh(self) * self.arrived
            if self.freshness is not None:
                self._weights = self._weights * self.freshness
        return self._weights

    @property
    def given(self) -> Array | None:
        """What the protocol has given to each neighbour, if it has used the weights."""
        if self.factor is None:
            return self._weights
        return self.factor * self.weights

    def where_arrived(self, by_link: Array) -> Array:
        """The same, with zero where nothing came."""
        return by_link if self.mask is None else self.mask * by_link

    def mix(self, factor: Any = None) -> Array:
        """own + sum of factor * weights * (values - own), so that a silent neighbour's weight stays with this node."""
        if factor is None and self.freshness is None and (own := self.own) is not None and own.dtype.char in "dD":
            self.factor = 1.0
            return self.rule.mix(self)
        self.factor, gaps = factor, np.subtract(self.values, self.own, dtype=np.result_type(self.own, float))
        gaps *= self.weights if factor is None else factor * self.weights
        return self.own + gaps.sum(0)

    def decode(self, own: Array, estimates: Array, where: Any = None) -> None:
        """After a coded share: makes `values` the neighbours' estimates, which are (links, ..., width).

        `own` is this node's. A message counts as not arrived where `where` is false, or if the guard refuses it.
        """
        if self.vet is None:
            raise TypeError("heard.decode goes once with each Share(..., coded=True)")
        if estimates.shape != (wanted := (len(self.arrived), *own.shape)):
            raise TypeError(f"heard.decode needs estimates of the shape {wanted}, not {estimates.shape}")
        vet, self.vet, self.own, self.received, self._weights = self.vet, None, own, estimates, None
        if where is not None:
            self.mask = self.arrived & where
        vet(self)

    def keep_only(self, arrived: Array) -> None:
        """For drivers."""
        self.mask = arrived
        if self.own is not None:
            self.received = np.where(arrived, self.values, self.own)
        if self.per_link is not None:
            self.per_link = np.where(arrived, self.per_link, self.per_link.dtype.type(0))
