"""Keeps users' text as text, in a terminal and in a spreadsheet."""

from collections.abc import Sequence
from itertools import takewhile


def printable(text: str, keep: str = "") -> str:
    """Control characters are spelt out, so that a name cannot move the cursor."""
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def cell_text(text: str) -> str:
    """For a CSV file, which may be shown in a terminal, or in a spreadsheet that would run a formula."""
    return "'" * text.startswith(("=", "+", "-", "@")) + printable(text)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def common_start(texts: Sequence[str]) -> str:
    return "".join(
        letters[0] for letters in takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    )


def percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def leaving_out(share: float | None) -> str:
    """Return what to say after an error figure that leaves out a notable share of rows."""
    return f", leaving out {percent(share)} of the rows" if share else ""
