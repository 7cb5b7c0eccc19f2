"""Marks the faults on a learning curve."""

import numpy as np
from matplotlib.axes import Axes

from lmsnet.report.style import FAULT, MUTED
from lmsnet.results.result import MethodResult
from lmsnet_node.faults.kinds import ProcessFault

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


def _fault_marks(method: MethodResult) -> list[tuple[int, str]]:
    plan = method.plan
    marks = [(fault["round"], f"{fault['kind']} {fault['node']}") for fault in method.run.faults]
    for fault in plan.faults:
        if not fault.is_a(ProcessFault) and (fault.round or fault.until):
            marks.append((fault.round, fault.kind if fault.node is None else f"{fault.kind} {fault.node}"))
            marks += [(fault.until, f"{fault.kind} ends")] if fault.until else []
    marks += [(round_, "flip") for round_ in (plan.signal.flips if plan.signal else ()) if round_]
    marks += [(plan.run.recall_from, "recall")] if plan.run.recall_from else []
    return sorted(mark for mark in marks if mark[0] <= (plan.run.rounds or 0))


def _common_marks(methods: list[MethodResult], rounds: int) -> list[tuple[int, str]]:
    """Methods meet one fault in slightly different rounds, and it is marked once. Lone nodes share no round."""
    marks: list[tuple[int, str]] = []
    for method in sorted(methods, key=lambda method: not method.plan.method.co_operates):
        marks += [
            (round_, word)
            for round_, word in _fault_marks(method)
            if not any(word == other and abs(round_ - at) < rounds / 15 for at, other in marks)
        ]
    return sorted(marks)
