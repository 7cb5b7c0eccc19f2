"""What the filters that keep a taps-by-taps matrix have in common."""

from lmsnet_node import limits
from lmsnet_node.errors import require
from lmsnet_node.filters.base import Filter, FilterChoice

# Bounds on `_mmax_strain`. The slack keeps rounding from refusing settings that are exactly on a bound.
DIVERGES_ABOVE = 0.4
MAY_BURST_ABOVE = 0.2
SLACK = 1e-9


class MatrixFilter(Filter):
    """The base of filters that keep a matrix. It limits their taps, and refuses partial updates that upset them."""

    keeps_a_matrix = True

    @classmethod
    def check(cls, choice: FilterChoice) -> None:
        require(
            choice.taps <= limits.MATRIX_TAPS,
            f"{choice.name} takes at most {limits.MATRIX_TAPS} taps, not {choice.taps}; use nlms",
        )
        require(
            choice.partial not in ("sequential", "stochastic"),
            f"{choice.partial} updates make {choice.name} burst on coloured input; use periodic or mmax",
        )
        strain = _mmax_strain(choice)
        require(
            strain <= DIVERGES_ABOVE + SLACK,
            f"mmax {choice.name} diverges unless (1 - forgetting) * taps / updated_taps is at most {DIVERGES_ABOVE}; "
            f"it is {strain:.2g}, so raise forgetting or updated_taps",
        )

    @classmethod
    def remarks(cls, choice: FilterChoice) -> list[str]:
        strain = _mmax_strain(choice)
        if strain <= MAY_BURST_ABOVE + SLACK:
            return []
        return [f"(1 - forgetting) * taps / updated_taps is {strain:.2g}; above {MAY_BURST_ABOVE}, mmax may burst"]


def _mmax_strain(choice: FilterChoice) -> float:
    """Return the quantity that decides whether RLS and CG stay stable under MMax updates. It is 0 without those."""
    if choice.partial != "mmax" or not choice.updated_taps or choice.updated_taps == choice.taps:
        return 0.0
    return (1 - choice.forgetting) * choice.taps / choice.updated_taps
