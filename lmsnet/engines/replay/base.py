"""The path by which workflows/tasks.py imports this part of replay."""

from lmsnet.engines.replay import Replay

__all__ = ["Replay"]
