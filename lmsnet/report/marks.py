"""Marks the faults on a learning curve."""

import numpy as np
from matplotlib.axes import Axes

from lmsnet.report.style import FAULT, MUTED
from lmsnet.results.marks import fault_marks
from lmsnet.results.result import MethodResult

MOST_WORDS = 24


def mark_faults(ax: Axes, methods: list[MethodResult], rounds: int, with_words: bool) -> None:
    marks, last_word_at = _common_marks(methods, rounds), -np.inf
    for round_, word in marks:
        colour = MUTED if word == "recall" else FAULT
        ax.axvline(round_, color=colour, linewidth=0.8, linestyle=":", zorder=1)
        if with_words and len(marks) <= MOST_WORDS and round_ - last_word_at > rounds / 55:
            last_word_at, where = round_, ax.get_xaxis_transform()
            ax.text(
                round_, 0.99, word + " ", transform=where, rotation=90, ha="right", va="top", color=colour, size="small"
            )


def _common_marks(methods: list[MethodResult], rounds: int) -> list[tuple[int, str]]:
    """Methods meet one fault in slightly different rounds, and it is marked once. Lone nodes share no round."""
    marks: list[tuple[int, str]] = []
    for method in sorted(methods, key=lambda method: not method.plan.method.co_operates):
        marks += [
            (round_, word)
            for round_, word in fault_marks(method.plan, method.run.faults)
            if not any(word == other and abs(round_ - at) < rounds / 15 for at, other in marks)
        ]
    return sorted(marks)
