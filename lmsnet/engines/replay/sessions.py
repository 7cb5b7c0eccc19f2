"""The path by which workflows/tasks.py imports this part of replay."""

from lmsnet.engines.replay import read_sessions

__all__ = ["read_sessions"]
