"""Whether a filter's steps overshoot: they leave a larger error on their own rows than they found."""

from typing import Any

RECKLESS, CALM = 0.5, 0.1


def tallied(votes: Any, miss_before: Any, miss_after: Any, has_rows: Any) -> Any:
    """The votes after one more step. They stay near 0 at any step size that is stable with a margin."""
    vote = 1.0 * (miss_after > 2 * miss_before) + 3.0 * (miss_after > 8 * miss_before)
    return votes + 0.05 * has_rows * (vote - votes)
