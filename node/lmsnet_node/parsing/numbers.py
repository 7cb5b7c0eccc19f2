"""A cell as a number, with a decimal point or a decimal comma."""

import re
import unicodedata
from math import nan

SIGNS = (".", ",")
PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
# Numbers with thousands marks, by their decimal sign.
GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_SWAPPED = str.maketrans(".,", ",.")


def tidy(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().strip('"').replace("\u2212", "-")
    return _SPACED_THOUSANDS.sub("", text)


def read_as(text: str, sign: str) -> float:
    """NaN if a tidy cell is not a number with this decimal sign."""
    if GROUPED[sign].fullmatch(text):
        text = text.replace("," if sign == "." else ".", "")
    text = text.translate(_SWAPPED) if sign == "," else text
    return float(text) if PLAIN.fullmatch(text) else nan


def is_number(cell: str) -> bool:
    text = tidy(cell)
    return any(read_as(text, sign) == read_as(text, sign) for sign in SIGNS)


def choose_sign(fitting: set[str], seen_elsewhere: set[str], has_commas: bool) -> str | None:
    """Of the signs that fit some cells. Only numbers such as 1,234 fit both, and then other cells must settle it."""
    signs = fitting & seen_elsewhere or fitting
    if len(signs) == 2:
        return None if has_commas else "."
    return min(signs)


def as_label(cell: object) -> str:
    """A sensor's name, or a value of data.where. A spreadsheet turns the id 17 into 17.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", str(cell)).strip().strip('"'))
