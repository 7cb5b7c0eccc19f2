"""What the filters that keep a taps-by-taps matrix have in common."""

from lmsnet_node import limits
from lmsnet_node.errors import require
from lmsnet_node.filters.base import Filter, FilterChoice


class MatrixFilter(Filter):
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
        require(
            (strain := _mmax_strain(choice)) <= 0.4 + 1e-9,
            f"mmax {choice.name} diverges unless (1 - forgetting) * taps / updated_taps is at most 0.4; "
            f"it is {strain:.2g}, so raise forgetting or updated_taps",
        )

    @classmethod
    def remarks(cls, choice: FilterChoice) -> list[str]:
        if (strain := _mmax_strain(choice)) <= 0.2 + 1e-9:
            return []
        return [f"(1 - forgetting) * taps / updated_taps is {strain:.2g}; above 0.2, mmax may burst"]


def _mmax_strain(choice: FilterChoice) -> float:
    """The quantity that decides whether MMax RLS and CG stay stable."""
    if choice.partial != "mmax" or not choice.updated_taps or choice.updated_taps == choice.taps:
        return 0.0
    return (1 - choice.forgetting) * choice.taps / choice.updated_taps
