"""The newest message of one link that has not been used yet, when nodes run free."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from lmsnet_node.member.messages import Payload

MOST_UNOPENED = 1024


class Posted(NamedTuple):
    payload: Payload
    earliest: float  # no trial can use it sooner
    usable_at: Any  # a time, or one for each trial; NaN where it is lost


class Mailbox:
    """For one boot of one neighbour. Simulated trials have their own losses and delays, so each may hold another."""

    def __init__(self, boot: int) -> None:
        self.boot = boot
        self.newest: Any = -1  # the highest `count` that has come
        self._on_the_way: deque[Posted] = deque()
        self._fresh: Payload | None = None
        self._has_come: Any = False

    def put(self, posted: Posted, now: float) -> None:
        self._on_the_way.append(posted)
        if len(self._on_the_way) > MOST_UNOPENED:
            self._open(now)

    def take(self, now: float, too_early: int) -> tuple[Payload | None, Any]:
        """The message, and which trials have it: True, False or a mask. One of the step `too_early` is kept."""
        self._open(now, too_early)
        taken, self._fresh, self._has_come = (self._fresh, self._has_come), None, False
        return taken

    def _open(self, now: float, too_early: int | None = None) -> None:
        for_later = []
        while self._on_the_way and self._on_the_way[0].earliest <= now:
            payload, _, usable_at = posted = self._on_the_way.popleft()
            if payload.step == too_early:
                for_later.append(posted)
                continue
            is_new = (usable_at <= now) & (payload.count > self.newest)
            if is_new is True:
                self._fresh, self._has_come, self.newest = payload, True, payload.count
                continue
            if np.count_nonzero(is_new):
                self._fresh = payload if self._fresh is None else _merged(is_new, payload, self._fresh)
                self._has_come, self.newest = self._has_come | is_new, np.where(is_new, payload.count, self.newest)
            if np.count_nonzero((usable_at > now) & (payload.count > self.newest)):
                for_later.append(posted)
        self._on_the_way.extendleft(reversed(for_later))


def _merged(is_new: Any, new: Payload, old: Payload) -> Payload:
    def chosen(part: str) -> Any:
        ours, theirs = getattr(new, part), getattr(old, part)
        return ours if ours is theirs else np.where(is_new, np.transpose(ours), np.transpose(theirs)).T

    return replace(
        new, **{part: chosen(part) for part in ("value", "per_link", "side", "overshoots", "speaks", "echo")}
    )
