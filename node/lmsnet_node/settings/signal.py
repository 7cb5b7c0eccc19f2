"""The [signal] table: synthetic data."""

from dataclasses import dataclass, field

import numpy as np

from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import require, require_choice, require_moderate, require_positive, require_range
from lmsnet_node.settings.table import Table

PerNode = float | list[float]
VectorPerNode = list[float] | list[list[float]]

COMMON_KEYS = {"kind", "taps", "noise_var", "impulse_rate", "impulse_var"}
KEYS_BY_KIND = {
    "identification": {
        *("truth", "input_var", "tap_var", "delay_line", "input_ar"),
        *("drift_var", "flip_at", "tone", "complex"),
    },
    "equalisation": {"channel", "delay"},
    "prediction": {"channel", "ar", "input_var", "shared_source"},
    "beamforming": {"angles_deg", "powers", "phase_deg"},
}
NUMBER_KEYS = ("noise_var", "input_var", "phase_deg")
VECTOR_KEYS = ("truth", "channel")


@dataclass(frozen=True)
class Signal(Table):
    kind: str = "identification"
    taps: int | None = None
    truth: VectorPerNode | None = None
    noise_var: PerNode = 0.01
    input_var: PerNode = 1.0
    tap_var: list[float] | None = None
    delay_line: bool = False
    input_ar: float = 0.0
    drift_var: float = 0.0
    flip_at: int | None = None
    impulse_rate: float = 0.0
    impulse_var: float = 100.0
    tone: float | None = None
    complex: bool = False
    channel: VectorPerNode = field(default_factory=lambda: [1.0])
    delay: int | None = None
    ar: list[float] = field(default_factory=lambda: [1.2728, -0.81])
    shared_source: bool = False
    angles_deg: list[float] = field(default_factory=lambda: [10.0, -40.0])
    powers: list[float] = field(default_factory=lambda: [1.0, 10.0])
    phase_deg: PerNode = 0.0

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, KEYS_BY_KIND)
        self.allow_only(COMMON_KEYS | KEYS_BY_KIND[self.kind], f"a signal of kind {self.kind!r}")
        for key in (*NUMBER_KEYS, *VECTOR_KEYS, "tap_var", "ar", "powers"):
            require(getattr(self, key) != [], f"{key} is an empty list; give it values or remove it")
        require_range("taps", self.length, 1, limits.TAPS)
        for key in ("noise_var", "input_var", "tap_var", "powers", "drift_var", "flip_at", "delay"):
            if getattr(self, key) is not None:
                require_range(key, np.min(getattr(self, key)).item(), 0)
        for key in ("noise_var", "input_var", "tap_var", "powers", "drift_var", "impulse_var"):
            for value in np.ravel(getattr(self, key)).tolist():
                require_moderate(key, value)
        for key in VECTOR_KEYS:
            require_moderate(key, max((abs(value) for row in self._rows(key) for value in row), default=0))
        require_range("impulse_rate", self.impulse_rate, 0, 1)
        require_positive("impulse_var", self.impulse_var)
        require_range("input_ar", self.input_ar, -0.999, 0.999)
        require_range("tone", self.tone, 0, 0.5)
        for key, rows in (("truth", self._rows("truth")), ("tap_var", self._rows("tap_var"))):
            for row in rows:
                require(len(row) == self.length, f"{key} has {len(row)} entries; taps is {self.length}")
        require(all(self._rows("channel")), "channel holds an empty list; give each node at least one tap")
        require(
            self.delay_line or not self.input_ar,
            "input_ar colours a delay line; set delay_line = true, or colour independent input with tap_var",
        )
        require(not (self.delay_line and self.tap_var), "a delay line has no tap_var; colour it with input_ar")
        require(
            len(self.angles_deg) == len(self.powers),
            f"angles_deg has {len(self.angles_deg)} entries and powers {len(self.powers)}; give one per source",
        )
        require(
            np.abs(np.roots([1, *np.negative(self.ar)])).max(initial=0) <= 0.999,
            f"ar is {self.ar}, an unstable process; its poles must lie within a radius of 0.999",
        )

    def _rows(self, key: str) -> list[list[float]]:
        value = getattr(self, key)
        return [] if value is None else value if isinstance(value[0], list) else [value]

    @property
    def length(self) -> int:
        """The number of taps."""
        if self.taps is not None:
            return self.taps
        return len(self._rows("truth")[0]) if self.truth else 4

    @property
    def has_one_truth(self) -> bool:
        return len(set(map(tuple, self._rows("truth")))) <= 1

    @property
    def is_complex(self) -> bool:
        return self.complex or self.kind == "beamforming"

    def number(self, key: str, node: int) -> float:
        value = getattr(self, key)
        return float(value[node] if isinstance(value, list) else value)

    def vector(self, key: str, node: int) -> Array:
        rows = self._rows(key) or [[self.length**-0.5] * self.length]
        return np.array(rows[node if len(rows) > 1 else 0], float)

    def check_nodes(self, nodes: int, exactly: bool = True) -> None:
        counts = {key: len(getattr(self, key)) for key in NUMBER_KEYS if isinstance(getattr(self, key), list)}
        counts |= {key: len(self._rows(key)) for key in VECTOR_KEYS if len(self._rows(key)) > 1}
        for key, count in counts.items():
            require(
                count == nodes or (count > nodes and not exactly),
                f"signal.{key} has {count} entries for {nodes} nodes; give one, or one each",
            )
