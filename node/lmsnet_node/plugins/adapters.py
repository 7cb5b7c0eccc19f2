"""Holds users' filters, protocols, rules and signals to their interfaces, so that a slip is an error."""

from collections.abc import Callable, Generator, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from lmsnet_node import catalog
from lmsnet_node.arrays import Array, dot
from lmsnet_node.checkpoint import Checkpointed, StateDict, load_all_arrays, require_names, save_all_arrays
from lmsnet_node.filters.base import Filter, Wrapper
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import TRAITS, Protocol, Round
from lmsnet_node.protocols.exchange import Heard, Share
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.round.checks import LAST_AXIS, check_share
from lmsnet_node.round.neighbourhood import NodeInfo
from lmsnet_node.rules.base import Weighting, sides_of
from lmsnet_node.settings import Signal
from lmsnet_node.sources.samples import Samples
from lmsnet_node.sources.signals import Chunk, SignalModel
from lmsnet_node.streams import Seeds, Stream

CHECKED_PACKINGS = 32
SAMPLES_PER_CALL = 256


class UsersFilter(Wrapper):
    def __init__(self, inner: Filter) -> None:
        super().__init__(inner)
        self.steps_by_error = False

    def save(self) -> StateDict:
        return {"inner": save_all_arrays(self.inner)}

    def load(self, memory: StateDict) -> None:
        require_names(memory, self.saved, self.optional, owner=self)
        load_all_arrays(self.inner, memory["inner"])

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        result = self.inner.adapt(w.copy(), u.copy(), d)  # the originals may be in a message or a log
        shapes = [np.shape(part) for part in result] if isinstance(result, tuple) else np.shape(result)
        if shapes != [w.shape, np.shape(d)]:
            raise TypeError(
                f"{type(self.inner).__name__}.adapt must return (weights, error) with the shapes "
                f"{[w.shape, np.shape(d)]}, not {shapes}; leading axes are trials"
            )
        return np.array(result[0], w.dtype), result[1]


class UsersProtocol(Protocol):
    """It works on copies, since the originals may be in a message or a log. So arrays may be changed in place."""

    def __init__(self, make: Callable[[], Protocol]) -> None:
        self._make, self._inner, self._packed = make, make(), 0
        vars(self).update({trait: getattr(self._inner, trait) for trait in TRAITS})

    def start(self, node: NodeView) -> None:
        """With a new instance, so that replay needs nothing of the old one."""
        self._inner, w = self._make(), node.w
        node.w = w.copy()
        self._inner.start(node)
        if not np.array_equal(node.w, w):
            raise TypeError(f"{self.name}.start changes node.w; only what `round` returns can, also in round 0")
        node.w = w

    def round(self, node: NodeView) -> Round:
        w = node.w
        node.w = w.copy(order="K")
        try:
            state: Any = self._inner.round(node)
            rounds, heard = state, None
            while isinstance(rounds, Generator):  # one that never shares needs no yield
                heard = yield self._copied(rounds.send(heard), node)
        except StopIteration as end:
            state = end.value
        except (AttributeError, ValueError) as error:
            if isinstance(getattr(error, "obj", None), Share):
                error.add_note("Write: heard = yield lmsnet.Share(...)")
            elif "broadcast" in str(error):
                error.add_note(f"To keep shapes alike, {LAST_AXIS}. The sum over links is axis=0.")
            raise
        node.w = w
        if not isinstance(state, np.ndarray):
            return state
        if not np.can_cast(state.dtype, w.dtype, "same_kind"):
            raise TypeError(f"{self.name}.round returns {state.dtype}, and node.w is {w.dtype}")
        return state.astype(w.dtype)

    def _copied(self, share: Any, node: NodeView) -> Share:
        if not isinstance(share, Share):
            raise TypeError(f"{self.name}.round yields {type(share).__name__}; yield lmsnet.Share(...)")
        if share.value is None and share.per_link is None:
            raise TypeError(f"{self.name} shares nothing; give Share a value or per_link, and stay silent by `when`")
        if isinstance(share.value, tuple | dict) or isinstance(share.per_link, tuple | dict):
            raise TypeError(f"{self.name} shares several arrays; join them with np.concatenate(arrays, axis=-1)")
        parts = {key: np.array(part) for key in ("value", "per_link") if (part := getattr(share, key)) is not None}
        share = replace(share, **parts, when=True if share.when is True else np.array(share.when, bool))
        check_share(self.name, share, node)
        return share

    def pack(self, numbers: Array) -> bytes:
        data = bytes(self._inner.pack(numbers))
        if self._packed < CHECKED_PACKINGS:
            self._packed += 1
            if not np.array_equal(again := np.asarray(self.unpack(data)), numbers) or again.dtype != numbers.dtype:
                raise TypeError(f"{self.name}.unpack must give back exactly what was packed, dtype and all")
        return data

    def unpack(self, data: bytes) -> Array:
        return self._inner.unpack(data)

    @property
    def packs(self) -> bool:
        return self._inner.packs

    @property
    def name(self) -> str:
        return type(self._inner).__name__

    def joins_with(self, node: NodeId, own: Array, offers: Mapping[NodeId, Array]) -> list[Array]:
        return self._inner.joins_with(node, own, offers)


class Voice(NamedTuple):
    """A node as a rule sees it in one round."""

    estimate: Array  # (..., taps)
    degree: int
    noise_var: float  # as declared; 1 for recorded data
    side: Any = None  # what that node's rule returned from `observe`


class Rule(Checkpointed):
    """A rule that is asked in every round. A new rule overrides `weights`."""

    def weights(self, own: Voice, heard: dict[NodeId, Voice]) -> dict[NodeId, Any]:
        """A weight for each neighbour heard in this round: a number, or an array with one per trial."""
        raise NotImplementedError(f"{type(self).__name__} needs a method weights(self, own, heard)")

    def observe(self, before: Array, samples: Samples, errors: Array) -> Any:
        """ATC calls this after the local step. It may return one number per trial to send along."""
        return None

    def restart(self) -> None:
        """Forget whatever is tied to the neighbours' past."""


class UsersRule(Weighting):
    """It serves one node, all of whose trials must have heard the same neighbours."""

    def __init__(self, rule: Rule, as_estimate: Callable[[Array], Array]) -> None:
        self._rule, self._as_estimate, self._side = rule, as_estimate, None

    def save(self) -> StateDict:
        return save_all_arrays(self._rule)

    def load(self, memory: StateDict) -> None:
        load_all_arrays(self._rule, memory)

    def restart(self) -> None:
        self._rule.restart()

    def observe(self, before: Array, samples: Samples, errors: Array) -> Any:
        self._side = self._rule.observe(before, samples, errors)
        return self._side

    def weigh(self, heard: Heard) -> Array:
        links, sides, ids = self.links, sides_of(heard)[..., 0], self.links.neighbours.ravel().tolist()
        voices = {
            k: self._voice(heard.received[at], NodeInfo(*(part[at] for part in links.others)), sides[at])
            for at, k in enumerate(ids)
            if heard.arrived[at].all()
        }
        weights = self._rule.weights(self._voice(heard.own, links.own, self._side), voices)
        if not isinstance(weights, dict):
            raise TypeError(
                f"a rule's weights() must return a dict of neighbour to weight, not {type(weights).__name__}"
            )
        by_link = np.zeros((len(ids), *heard.own.shape[:-1], 1))
        for at, k in enumerate(ids):
            if np.shape(weight := weights.get(k, 0.0) if k in voices else 0.0) not in ((), by_link.shape[1:-1]):
                raise TypeError(
                    f"{type(self._rule).__name__}.weights gives a weight of the shape {np.shape(weight)}; it must be "
                    "one number for each trial. For a weight per tap, write a protocol and call heard.mix(factor)"
                )
            by_link[at, ..., 0] = weight
        return by_link

    def _voice(self, state: Array, facts: NodeInfo, side: Any) -> Voice:
        estimate = self._as_estimate(state).view()
        estimate.flags.writeable = False  # in the simulator it is the sender's own array
        return Voice(estimate, int(facts.degree.item()), facts.noise_var.item(), side)


class UsersSignal(SignalModel):
    """Each trial has an instance of its own, which may keep state. So seeking back starts it anew."""

    def __init__(self, cls: type, signal: Signal, node: int, seeds: Seeds, length: int, per_round: int) -> None:
        self._cls = cls
        super().__init__(signal, node, seeds, length, per_round)

    def prepare(self) -> None:
        self.has_impulses = True  # for all we know
        self._rows = Stream(SAMPLES_PER_CALL, self._block)
        self._instances: list[Callable[[Array], Any]] = []
        self._next_block = 0

    def make(self, start: int) -> Chunk:
        rows = self._rows.read(start, start + self.length)
        u, d, truth = rows[..., : self.taps], rows[..., self.taps], rows[..., self.taps + 1 :]
        return (u, d, d - dot(u, truth), truth) if truth.size else (u, d, None, None)

    def _block(self, index: int) -> Array:
        """(samples, ..., numbers): u, d, and the truth if there is one."""
        if index < self._next_block or not self._instances:
            self._instances, self._next_block = [self._instance(trial) for trial in range(prod(self.seeds.shape))], 0
        for block in range(self._next_block, index + 1):
            time = np.arange(block * SAMPLES_PER_CALL, (block + 1) * SAMPLES_PER_CALL)
            by_trial = [self._checked(samples(time.copy())) for samples in self._instances]
        self._next_block = index + 1
        return np.stack(by_trial, axis=1) if self.seeds.shape else by_trial[0]

    def _instance(self, trial: int) -> Callable[[Array], Any]:
        offered = {
            "node": self.node,
            "taps": self.taps,
            "noise_var": self.signal.number("noise_var", self.node),
            "rng": self.seeds.generator("signal", self.node, trial),
            "common_rng": self.seeds.generator("signal", "common", trial),
        }
        for key, value in self.signal.options.items():
            is_by_node = catalog.is_by_node(catalog.settings_of(self._cls).get(key), value)
            offered[key] = value[self.node] if is_by_node else value
        return catalog.build(self._cls, offered).samples

    def _checked(self, returned: Any) -> Array:
        name, rows = f"{self._cls.__name__}.samples", (SAMPLES_PER_CALL, self.taps)
        shapes = [np.shape(part) for part in returned] if isinstance(returned, tuple) else type(returned).__name__
        if shapes not in ([rows, rows[:1]], [rows, rows[:1], rows], [rows, rows[:1], rows[1:]]):
            raise TypeError(
                f"{name} must return (u, d) or (u, d, truth) with the shapes {rows}, {rows[:1]} and {rows[1:]} or "
                f"{rows}, as len(t) is {rows[0]} and signal.taps is {self.taps}, not {shapes}"
            )
        u, d, *truth = returned
        numbers = np.column_stack([u, d, *(np.broadcast_to(each, rows) for each in truth)])
        if np.iscomplexobj(numbers) and not self.signal.complex:
            raise TypeError(f"{name} returns complex numbers; set signal.complex = true")
        if not np.isfinite(numbers).all():
            raise TypeError(f"{name} returns NaN or infinity")
        return numbers.astype(complex if self.signal.complex else float)
