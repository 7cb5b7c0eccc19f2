"""Synthetic signals. Any round can be made on demand, from the seed and the node's id."""

from collections.abc import Callable, Sequence
from itertools import repeat
from math import prod

import numpy as np

from lmsnet_node.arrays import Array, delay_line, dot
from lmsnet_node.faults.kinds import distort
from lmsnet_node.settings import Fault, Signal
from lmsnet_node.sources.gate import PRIMING_CHANGES, SOUND, Gate
from lmsnet_node.sources.samples import Samples
from lmsnet_node.streams import Seeds, Stream

CHUNK_NUMBERS = 65_536  # small enough to stay in the processor's cache

Chunk = tuple[Array, Array, Array | None, Array | None]  # u, d, noise, truth: time on axis 0, if they vary


class Scene:
    """One node's view of a signal. `make(start)` gives the `length` samples from `start`."""

    def __init__(self, signal: Signal, node: int, seeds: Seeds, length: int, per_round: int) -> None:
        self.signal, self.node, self.seeds = signal, node, seeds
        self.length, self.per_round, self.taps = length, per_round, signal.length
        self._noise = seeds.normal("noise", node, complex_=signal.is_complex)
        self._impulses = seeds.uniform("impulses", node)
        self.prepare()

    def prepare(self) -> None:
        raise NotImplementedError

    def make(self, start: int) -> Chunk:
        raise NotImplementedError

    def noise(self, start: int, stop: int) -> Array:
        variance: float | Array = self.signal.number("noise_var", self.node)
        if self.signal.impulse_rate:
            is_impulse = self._impulses.read(start, stop) < self.signal.impulse_rate
            variance = np.where(is_impulse, self.signal.impulse_var, variance)
        return self._noise.read(start, stop) * variance**0.5

    def snapshots(self, *key: object, width: int) -> Stream:
        complex_ = self.signal.is_complex
        return self.seeds.normal(*key, width=(width,), length=self.length, complex_=complex_)


class Identification(Scene):
    """d = u.truth + noise. With a tone added it is noise cancellation: the error is then the output."""

    def prepare(self) -> None:
        signal = self.signal
        self._truth = signal.vector("truth", self.node)
        self._gain = np.sqrt(signal.number("input_var", self.node) * np.array(signal.tap_var or 1.0))
        self._steps = self.snapshots("drift", width=self.taps)
        self._walked: tuple[int, Array | float] = 0, 0.0
        if not signal.delay_line:
            self._input = self.snapshots("input", self.node, width=self.taps)
            return
        self._input = self.seeds.normal("input", self.node, complex_=signal.complex)
        if signal.input_ar:
            self._input = self._input.filtered(ar_response([signal.input_ar]) * (1 - signal.input_ar**2) ** 0.5)

    def make(self, start: int) -> Chunk:
        stop, signal = start + self.length, self.signal
        if signal.delay_line:
            u = delay_line(self._input.read(start - self.taps + 1, stop) * self._gain, self.taps)
        else:
            u = self._input.read(start, stop)
            u = u if (self._gain == 1).all() else u * self._gain
        time = np.arange(start, stop).reshape(-1, *[1] * len(self.seeds.shape))
        noise = self.noise(start, stop)
        if signal.tone is not None:
            noise = noise + np.sin(2 * np.pi * signal.tone * time)
        if not signal.drift_var and signal.flip_at is None:
            return u, u @ self._truth + noise, noise, self._truth
        truth = self._truth + (self._drift(start // self.length) if signal.drift_var else 0.0)
        if signal.flip_at is not None:
            truth = np.where(time[..., None] >= signal.flip_at * self.per_round, -truth, truth)
        return u, dot(u, truth) + noise, noise, truth

    def _drift(self, index: int) -> Array:
        """The random walk during one block. Seeking has to walk all the way there."""
        first, position = self._walked if self._walked[0] <= index else (0, 0.0)
        for block in range(first, index + 1):
            walk = position + np.cumsum(self._steps.block(block), axis=0)
            position = walk[-1]
        self._walked = index + 1, position
        return walk * (self.signal.drift_var / self.per_round) ** 0.5


class Equalisation(Scene):
    """Symbols of +-1 pass through the node's channel; d is the symbol sent `delay` samples ago."""

    def prepare(self) -> None:
        channel = self.signal.vector("channel", self.node)
        coins = self.seeds.uniform("symbols", self.node)
        self._symbols = Stream(coins.length, lambda index: np.where(coins.block(index) < 0.5, -1.0, 1.0))
        self._received = self._symbols.filtered(channel)
        self._delay = (self.taps + len(channel)) // 2 - 1 if self.signal.delay is None else self.signal.delay

    def make(self, start: int) -> Chunk:
        first, stop = start - self.taps + 1, start + self.length
        u = delay_line(self._received.read(first, stop) + self.noise(first, stop), self.taps)
        return u, self._symbols.read(start - self._delay, stop - self._delay), None, None


class Prediction(Scene):
    """An autoregressive source through the node's channel; d is the newest sample and u those before."""

    def prepare(self) -> None:
        signal = self.signal
        response = np.convolve(ar_response(signal.ar), signal.vector("channel", self.node))
        source = self.seeds.normal("source", "shared" if signal.shared_source else self.node)
        self._heard = source.filtered(response * signal.number("input_var", self.node) ** 0.5)

    def make(self, start: int) -> Chunk:
        first, stop = start - self.taps, start + self.length
        x = self._heard.read(first, stop) + self.noise(first, stop)
        return delay_line(x[:-1], self.taps), x[self.taps :], None, None


class Beamforming(Scene):
    """A half-wavelength array hears a QPSK signal, which is d, and Gaussian interferers."""

    def prepare(self) -> None:
        signal = self.signal
        carrier = np.exp(1j * np.radians(signal.number("phase_deg", self.node)))
        self._paths = carrier * np.sqrt(signal.powers)[:, None] * steering(signal.angles_deg, self.taps)
        self._sources = self.snapshots("sources", self.node, width=len(signal.powers))
        self._antenna_noise = self.snapshots("antennas", self.node, width=self.taps)

    def make(self, start: int) -> Chunk:
        sources = self._sources.read(start, start + self.length).copy()
        sources[..., 0] = (np.sign(sources[..., 0].real) + 1j * np.sign(sources[..., 0].imag)) * 0.5**0.5
        noise = self._antenna_noise.read(start, start + self.length)
        u = sources @ self._paths + noise * self.signal.number("noise_var", self.node) ** 0.5
        return u, sources[..., 0], None, None


SCENES: dict[str, Callable[[Signal, int, Seeds, int, int], Scene]] = {
    "identification": Identification,
    "equalisation": Equalisation,
    "prediction": Prediction,
    "beamforming": Beamforming,
}


class Synthetic:
    """Cuts a scene into rounds, and applies the node's sensor faults and the gate.

    Only faults and impulses can spoil a synthetic reading, and only the target, so the gate looks at nothing else.
    """

    def __init__(
        self,
        signal: Signal,
        node: int,
        seeds: Seeds,
        per_round: int = 1,
        faults: Sequence[Fault] = (),
        guard: bool = False,
    ) -> None:
        numbers_per_round = prod(seeds.shape) * signal.length * per_round
        self.rounds = min(max(CHUNK_NUMBERS // numbers_per_round, 1), seeds.block)  # of a chunk
        self.scene = SCENES[signal.kind](signal, node, seeds, self.rounds * per_round, per_round)
        self._faults, self._is_guarded = faults, guard and bool(faults or signal.impulse_rate)
        self._index, self._judged = -1, 0
        self._chunk: list[Samples] = []

    def take(self, round_: int) -> Samples:
        index, offset = divmod(round_, self.rounds)
        if index != self._index:
            self._index, self._chunk = (
                index,
                cut_into_rounds(self.rounds, chunk := self.sensed(index), self.refused(index, chunk[1])),
            )
        return self._chunk[offset]

    def sensed(self, index: int) -> Chunk:
        """A chunk of the scene as the sensor reads it, faults and all."""
        scene = self.scene
        start = index * scene.length
        u, d, noise, truth = scene.make(start)
        for fault in self._faults:
            clean, d = d, distort(d, start, scene.per_round, fault, scene.seeds)
            noise = None if noise is None else noise + d - clean
        return u, d, noise, truth

    def refused(self, index: int, d: Array) -> Array | None:
        """Which of a chunk's targets. After a seek the gate sees all before, so that a restart changes no verdict."""
        if not self._is_guarded:
            return None

        def targets(chunk: int) -> Array:
            return (d if chunk == index else self.sensed(chunk)[1]).reshape(len(d), -1)  # a column per trial

        judged, self._judged = self._judged, index + 1
        if not 0 < judged <= index:
            first = np.concatenate([targets(chunk) for chunk in range(-(-PRIMING_CHANGES // len(d)))])
            self._gate, judged = Gate(first, targets=first.shape[1]), 0
        for chunk in range(judged, index):
            self._gate.judge(targets(chunk))
        return (self._gate.judge(targets(index)) != SOUND).reshape(d.shape)


def cut_into_rounds(rounds: int, chunk: Chunk, refused: Array | None) -> list[Samples]:
    u, d, noise, truth = chunk
    count = len(d) // rounds
    by_round = (rounds, count, *d.shape[1:])
    return list(
        map(
            Samples,
            u.reshape(*by_round, u.shape[-1]),
            d.reshape(by_round),
            repeat(None) if noise is None else noise.reshape(by_round),
            repeat(truth) if truth is None or truth.ndim == 1 else truth[count - 1 :: count],
            repeat(None) if refused is None else (rows if rows.any() else None for rows in refused.reshape(by_round)),
        )
    )


def ar_response(coefficients: Sequence[float]) -> Array:
    """The impulse response of s[t] = sum_i a[i] s[t-1-i] + x[t], until it has fallen by 180 dB."""
    radius = max(np.abs(np.roots([1, *np.negative(coefficients)])).max(initial=0), 0.1)
    length = int(np.log(1e-9) / np.log(radius)) + len(coefficients) + 1
    return np.fft.irfft(1 / np.fft.rfft([1, *np.negative(coefficients)], 2 * length))[:length]


def steering(angles_deg: Sequence[float] | Array, antennas: int) -> Array:
    """One row per angle: exp(j pi i sin(angle))."""
    return np.exp(1j * np.pi * np.sin(np.radians(angles_deg))[:, None] * np.arange(antennas))
