"""The path by which workflows/tasks.py imports this part of replay."""

from lmsnet.engines.replay import UndisturbedReplay, is_undisturbed

__all__ = ["UndisturbedReplay", "is_undisturbed"]
