"""What the filters that keep a taps-by-taps matrix have in common."""

from typing import TYPE_CHECKING, cast

from lmsnet_node import limits
from lmsnet_node.errors import require
from lmsnet_node.filters.base import Filter

if TYPE_CHECKING:
    from lmsnet_node.settings import Method


class MatrixFilter(Filter):
    keeps_a_matrix = True

    @classmethod
    def check(cls, method: "Method", taps: int) -> None:
        require(
            taps <= limits.MATRIX_TAPS, f"{method.filter} takes at most {limits.MATRIX_TAPS} taps, not {taps}; use nlms"
        )
        require(
            method.partial not in ("sequential", "stochastic"),
            f"{method.partial} updates make {method.filter} burst on coloured input; use periodic or mmax",
        )
        require(
            (strain := _mmax_strain(method, taps)) <= 0.4 + 1e-9,
            f"mmax {method.filter} diverges unless (1 - forgetting) * taps / updated_taps is at most 0.4; "
            f"it is {strain:.2g}, so raise forgetting or updated_taps",
        )

    @classmethod
    def remarks(cls, method: "Method", taps: int) -> list[str]:
        if (strain := _mmax_strain(method, taps)) <= 0.2 + 1e-9:
            return []
        return [f"(1 - forgetting) * taps / updated_taps is {strain:.2g}; above 0.2, mmax may burst"]


def _mmax_strain(method: "Method", taps: int) -> float:
    """The quantity that decides whether MMax RLS and CG stay stable."""
    if method.partial != "mmax" or not method.updated_taps or method.updated_taps == taps:
        return 0.0
    return (1 - cast(float, method.forgetting)) * taps / cast(int, method.updated_taps)
