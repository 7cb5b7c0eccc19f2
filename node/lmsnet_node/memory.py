"""State that outlives a process: what a saved model holds, and its JSON form."""

from typing import Any

import numpy as np

Memory = dict[str, Any]


class Checkpointed:
    """Saves every attribute that is an array or is itself Checkpointed, and those named in `counters`."""

    counters: tuple[str, ...] = ()

    def save(self) -> Memory:
        memory: Memory = {}
        for name, value in vars(self).items():
            if isinstance(value, Checkpointed):
                memory[name] = value.save()
            elif isinstance(value, np.ndarray | np.generic) or name in self.counters:
                memory[name] = np.array(value)
        return memory

    def load(self, memory: Memory) -> None:
        for name, value in memory.items():
            if not isinstance(value, dict):
                setattr(self, name, int(value) if name in self.counters and not value.ndim else value)
            elif isinstance(part := getattr(self, name, None), Checkpointed):
                part.load(value)


def to_json(value: Any) -> Any:
    """Arrays become lists; complex ones {"real": ..., "imag": ...}."""
    if isinstance(value, dict):
        return {name: to_json(part) for name, part in value.items()}
    if np.iscomplexobj(value):
        return {"real": value.real.tolist(), "imag": value.imag.tolist()}
    return value.tolist()


def from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return np.array(value)
    if value.keys() == {"real", "imag"}:
        return np.array(value["real"]) + 1j * np.array(value["imag"])
    return {name: from_json(part) for name, part in value.items()}
