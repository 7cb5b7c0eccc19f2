"""A [[method]] table: a protocol, a filter and their settings, and which of them go together."""

from dataclasses import dataclass, field, replace
from typing import Any

from lmsnet_node import limits
from lmsnet_node.errors import require, require_choice, require_moderate, require_positive, require_range
from lmsnet_node.settings.table import Table

DIFFUSION = ("atc", "cta")
RINGS = ("incremental", "convex")
DLMS = ("dlms", "dlms-bridge")
PROTOCOLS = ("alone", *DIFFUSION, *RINGS, *DLMS, "center")

STEP_FILTERS = ("lms", "nlms", "huber")
MATRIX_FILTERS = ("rls", "cg", "moment-rls")
FILTERS = (*STEP_FILTERS, *MATRIX_FILTERS)
PARTIAL_UPDATES = ("periodic", "sequential", "stochastic", "mmax")

FIXED_RULES = ("metropolis", "uniform", "max-degree", "relative-degree", "relative-variance", "hastings")
LEARNT_RULES = ("adaptive", "adaptive-distance")
VARIANCE_RULES = ("relative-variance", "hastings")

_PARTIAL = ("partial", "updated_taps")
FILTER_KEYS = {
    "lms": ("mu", *_PARTIAL),
    "nlms": ("mu", "eps", *_PARTIAL),
    "huber": ("mu", "threshold", *_PARTIAL),
    "rls": ("forgetting", "delta", *_PARTIAL),
    "cg": ("forgetting", "delta", "eta", *_PARTIAL),
    "moment-rls": ("forgetting", "blend"),
}
PROTOCOL_KEYS = {
    "alone": (),
    "atc": ("weights", "flat_below"),
    "cta": ("weights",),
    "incremental": ("weights",),
    "convex": ("mix", "mix_gain"),
    "dlms": ("penalty",),
    "dlms-bridge": ("penalty", "bridges"),
    "center": ("weights",),
}
# Keys that mean something to some filter or protocol are let through for the others, so that one
# `--set mu=0.02` serves a whole experiment. These few would hide a real mistake.
STRICT_KEYS = ("partial", "updated_taps", "mix", "mix_gain", "bridges", "options")


def is_users(name: str | None) -> bool:
    """True for "module:Class"."""
    return name is not None and ":" in name


@dataclass(frozen=True)
class Method(Table):
    name: str | None = None
    protocol: str | None = None
    filter: str | None = None
    mu: float | None = None
    weights: str | None = None
    penalty: float | None = None
    bridges: list[int] | None = None
    forgetting: float = 0.99
    partial: str | None = None
    updated_taps: int | None = None
    mix: float | None = None
    mix_gain: float = 100.0
    eps: float = 0.01
    delta: float = 0.01
    eta: float = 0.6
    threshold: float = 0.3
    flat_below: float = 1e-12
    blend: bool | None = None
    guard: bool | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("protocol", self.protocol_name, PROTOCOLS)
        if self.filter is not None and not is_users(self.filter):
            require_choice("filter", self.filter, FILTERS)
        if self.weights is not None and not is_users(self.weights):
            require_choice("weights", self.weights, FIXED_RULES + LEARNT_RULES)
        if self.partial is not None:
            require_choice("partial", self.partial, PARTIAL_UPDATES)
        for key in ("mu", "penalty", "mix_gain", "eps", "delta", "eta", "threshold", "forgetting"):
            require_positive(key, getattr(self, key))
            require_moderate(key, getattr(self, key), 1e10 * limits.MAGNITUDE)  # room to search for the best step
        require_range("forgetting", self.forgetting, 0, 1)
        require_range("mix", self.mix, 0, 1)
        require(self.name != "", "name is empty; give one or remove the key")
        require(
            (self.partial is None) == (self.updated_taps is None),
            'partial and updated_taps go together, as in partial = "mmax" and updated_taps = 4',
        )

    @property
    def protocol_name(self) -> str:
        return self.protocol or (self.name if self.name in PROTOCOLS else "atc")

    @property
    def title(self) -> str:
        return self.name or self.protocol_name

    @property
    def users_classes(self) -> list[str]:
        return [name for name in (self.filter, self.weights) if name and is_users(name)]

    @property
    def effective_mu(self) -> float:
        return self.mu or (0.5 if self.filter == "nlms" else 0.01)

    @property
    def has_step(self) -> bool:
        return self.filter not in MATRIX_FILTERS

    def pull(self, degree: int) -> float:
        """mu * c of D-LMS, given the largest degree."""
        if self.penalty is None:
            return (0.5 if self.has_step else 0.1) / max(degree, 1)
        return self.penalty * (self.effective_mu if self.has_step else 1.0)

    def resolved(self, taps: int, recorded: bool, by_hand: bool = False) -> "Method":
        """Fill in the defaults that depend on the data, and refuse what is unsound."""
        protocol = self.protocol_name
        carries_moments = protocol not in (*DLMS, "convex") and self.weights != "adaptive-distance"
        filter_ = self.filter or ("lms" if not recorded else "moment-rls" if carries_moments else "nlms")
        blends = recorded and filter_ == "moment-rls" and protocol != "alone"
        require(blends or not self.blend, "blend needs recorded data, moment-rls and a co-operating protocol")
        require(
            filter_ != "moment-rls" or self.filter or self.mu is None,
            'mu has no effect on moment-rls, the default for recorded data; add filter = "nlms" or remove mu',
        )
        rule = "metropolis" if protocol in DIFFUSION else "uniform"
        method = replace(
            self,
            name=self.title,
            protocol=protocol,
            filter=filter_,
            weights=(self.weights or rule) if "weights" in PROTOCOL_KEYS[protocol] else None,
            blend=(self.blend is not False) if blends else None,
            guard=(recorded or by_hand) if self.guard is None else self.guard,
        )
        method = replace(method, mu=method.effective_mu if method.has_step else None)
        require(
            filter_ != "moment-rls" or carries_moments,
            f"moment-rls shares moments, and {self.weights or protocol} works on distances between weight "
            "vectors; use nlms or rls, or share moments by atc, cta, incremental or center",
        )
        method._check_keys()
        method._check_filter(taps)
        method._check_weights(recorded)
        return method

    def _check_keys(self) -> None:
        used = (*FILTER_KEYS.get(self.filter or "", ()), *PROTOCOL_KEYS[self.protocol_name])
        if self.users_classes:
            used += ("options",)
        ignorable = [key for key in self.given() if key not in STRICT_KEYS]
        self.allow_only([*used, *ignorable], f"{self.protocol} with {self.filter}")

    def _check_filter(self, taps: int) -> None:
        require(self.filter != "nlms" or self.effective_mu < 2, f"mu is {self.mu}; nlms needs 0 < mu < 2, try 0.5")
        require_range("updated_taps", self.updated_taps, 1, taps)
        if self.has_step:
            return
        require(
            taps <= limits.MATRIX_TAPS, f"{self.filter} takes at most {limits.MATRIX_TAPS} taps, not {taps}; use nlms"
        )
        require(
            self.partial not in ("sequential", "stochastic"),
            f"{self.partial} updates make {self.filter} burst on coloured input; use periodic or mmax",
        )
        require(
            self.filter != "cg" or self.forgetting - 0.5 <= self.eta <= self.forgetting,
            f"eta is {self.eta}; cg needs it between forgetting - 0.5 and forgetting ({self.forgetting})",
        )
        require(
            self.mmax_strain(taps) <= 0.4 + 1e-9,
            f"mmax {self.filter} diverges unless (1 - forgetting) * taps / updated_taps is at most 0.4; "
            f"it is {self.mmax_strain(taps):.2g}, so raise forgetting or updated_taps",
        )

    def mmax_strain(self, taps: int) -> float:
        """The quantity that decides whether MMax RLS and CG stay stable; 0 for other methods."""
        if self.has_step or self.partial != "mmax" or not self.updated_taps or self.updated_taps == taps:
            return 0.0
        return (1 - self.forgetting) * taps / self.updated_taps

    def _check_weights(self, recorded: bool) -> None:
        require(
            not (recorded and self.weights in VARIANCE_RULES),
            f"{self.weights} weights need known noise variances, which recorded data lacks; "
            'atc can learn them with weights = "adaptive"',
        )
        require(
            self.protocol == "atc" or self.weights not in LEARNT_RULES,
            f"{self.weights} weights judge a step that has just been taken, so they need atc",
        )
        require(
            self.protocol in DIFFUSION or self.weights in (None, "uniform", "relative-variance"),
            f"weights is {self.weights!r}; {self.protocol} takes uniform or relative-variance",
        )
        require(
            self.protocol != "incremental" or self.weights == "uniform" or self.has_step,
            f"the ring weights a node through its step, and {self.filter} has none; use uniform weights",
        )
