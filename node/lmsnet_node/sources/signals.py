"""The built-in kinds of synthetic signal."""

from collections.abc import Callable, Sequence

import numpy as np

from lmsnet_node.arrays import Array, delay_line, dot
from lmsnet_node.settings import Signal
from lmsnet_node.streams import Seeds, Stream

Chunk = tuple[Array, Array, Array | None, Array | None]  # u, d, noise, truth: time on axis 0, if they vary


class SignalModel:
    """One node's view of a signal. `make(start)` gives the `length` samples from `start`."""

    def __init__(self, signal: Signal, node: int, seeds: Seeds, length: int, per_round: int) -> None:
        self.signal, self.node, self.seeds = signal, node, seeds
        self.length, self.per_round, self.taps = length, per_round, signal.length
        self._noise = seeds.normal("noise", node, complex_=signal.is_complex)
        self._impulses = seeds.uniform("impulses", node)
        self.has_impulses = signal.number("impulse_rate", node) > 0
        self.prepare()

    def prepare(self) -> None:
        raise NotImplementedError

    def make(self, start: int) -> Chunk:
        raise NotImplementedError

    def noise(self, start: int, stop: int) -> Array:
        variance: float | Array = self.signal.number("noise_var", self.node)
        if self.has_impulses:
            is_impulse = self._impulses.read(start, stop) < self.signal.number("impulse_rate", self.node)
            variance = np.where(is_impulse, self.signal.number("impulse_var", self.node), variance)
        return self._noise.read(start, stop) * variance**0.5

    def snapshots(self, *key: object, width: int) -> Stream:
        complex_ = self.signal.is_complex
        return self.seeds.normal(*key, width=(width,), length=self.length, complex_=complex_)


class Identification(SignalModel):
    """d = u.truth + noise. With a tone added it is noise cancellation: the error is then the output."""

    def prepare(self) -> None:
        signal, node = self.signal, self.node
        self._truth = signal.vector("truth", node)
        self._gain = np.sqrt(signal.correlation(node)[: 1 if signal.delay_line else None])
        self._has_gain, self._is_fixed = (self._gain != 1).any(), signal.is_fixed
        self._steps = self.snapshots("drift", width=self.taps)
        self._walked: tuple[int, Array | float] = 0, 0.0
        if not signal.delay_line:
            self._input = self.snapshots("input", node, width=self.taps)
            return
        self._input = self.seeds.normal("input", node, complex_=signal.complex)
        if pole := signal.number("input_ar", node):
            self._input = self._input.filtered(ar_response([pole]) * (1 - pole**2) ** 0.5)

    def make(self, start: int) -> Chunk:
        stop, signal = start + self.length, self.signal
        if signal.delay_line:
            u = delay_line(self._input.read(start - self.taps + 1, stop) * self._gain, self.taps)
        else:
            u = self._input.read(start, stop)
            u = u * self._gain if self._has_gain else u
        noise = self.noise(start, stop)
        if signal.tone is not None:
            noise = noise + np.sin(2 * np.pi * signal.number("tone", self.node) * self.times(start))
        if self._is_fixed:
            return u, u @ self._truth + noise, noise, self._truth
        drift = self._drift(start // self.length) if np.any(signal.drift_var) else 0.0
        truth = self.flipped(self._truth + drift, self.times(start))
        return u, dot(u, truth) + noise, noise, truth

    def times(self, start: int) -> Array:
        return np.arange(start, start + self.length).reshape(-1, *[1] * len(self.seeds.shape))

    def flipped(self, weights: Array, time: Array) -> Array:
        if self.signal.flip_at is None:
            return weights
        return np.where(time[..., None] >= self.signal.number("flip_at", self.node) * self.per_round, -weights, weights)

    def _drift(self, index: int) -> Array:
        """The random walk during one block. Seeking has to walk all the way there."""
        first, position = self._walked if self._walked[0] <= index else (0, 0.0)
        for block in range(first, index + 1):
            walk = position + np.cumsum(self._steps.block(block), axis=0)
            position = walk[-1]
        self._walked = index + 1, position
        return walk * (self.signal.number("drift_var", self.node) / self.per_round) ** 0.5


class ScoredAgainstOptimum(Identification):
    """The same samples. Their truth is the network's optimum, and their noise all that it does not explain."""

    def make(self, start: int) -> Chunk:
        u, d, noise, truth = super().make(start)
        assert noise is not None and truth is not None
        offset = self.flipped(self.signal.optimum - self._truth, self.times(start))
        return u, d, noise - dot(u, offset), truth + offset


class Equalisation(SignalModel):
    """Symbols of +-1 pass through the node's channel; d is the symbol sent `delay` samples ago."""

    def prepare(self) -> None:
        channel = self.signal.vector("channel", self.node)
        coins = self.seeds.uniform("symbols", self.node)
        self._symbols = Stream(coins.length, lambda index: np.where(coins.block(index) < 0.5, -1.0, 1.0))
        self._received = self._symbols.filtered(channel)
        middle = (self.taps + len(channel)) // 2 - 1
        self._delay = middle if self.signal.delay is None else int(self.signal.number("delay", self.node))

    def make(self, start: int) -> Chunk:
        first, stop = start - self.taps + 1, start + self.length
        u = delay_line(self._received.read(first, stop) + self.noise(first, stop), self.taps)
        return u, self._symbols.read(start - self._delay, stop - self._delay), None, None


class Prediction(SignalModel):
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


class Beamforming(SignalModel):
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


SIGNALS: dict[str, Callable[[Signal, int, Seeds, int, int], SignalModel]] = {
    "identification": Identification,
    "equalisation": Equalisation,
    "prediction": Prediction,
    "beamforming": Beamforming,
}


def ar_response(coefficients: Sequence[float]) -> Array:
    """The impulse response of s[t] = sum_i a[i] s[t-1-i] + x[t], until it has fallen by 180 dB."""
    radius = max(np.abs(np.roots([1, *np.negative(coefficients)])).max(initial=0), 0.1)
    length = int(np.log(1e-9) / np.log(radius)) + len(coefficients) + 1
    return np.fft.irfft(1 / np.fft.rfft([1, *np.negative(coefficients)], 2 * length))[:length]


def steering(angles_deg: Sequence[float] | Array, antennas: int) -> Array:
    """One row per angle: exp(j pi i sin(angle))."""
    return np.exp(1j * np.pi * np.sin(np.radians(angles_deg))[:, None] * np.arange(antennas))
