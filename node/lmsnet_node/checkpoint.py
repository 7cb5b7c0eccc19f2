"""State that outlives a process: what a saved model holds, and its JSON form."""

from collections.abc import Collection
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput

StateDict = dict[str, Any]  # by name: an array, or the StateDict of a part


class Misfit(BadInput):
    """Saved state does not fit the object that is to load it."""


class Checkpointed:
    """An object whose state is saved with the model.

    `saved` names the attributes that hold the state: numbers, arrays, and other such objects. These names are the file
    format. So whoever renames one must also rename it in `migration.py`, or stored models will be refused.
    """

    saved: tuple[str, ...] = ()
    # Those of them that exist only under some settings, or that an earlier release did not have. Either the memory or
    # the object may lack one. The object lacks it if the attribute is None.
    optional: tuple[str, ...] = ()

    def save(self) -> StateDict:
        """Return a copy of the state."""
        memory: StateDict = {}
        for name in self.saved:
            value = getattr(self, name)
            if isinstance(value, Checkpointed):
                memory[name] = value.save()
            elif value is not None:
                memory[name] = np.array(value)
        return memory

    def load(self, memory: StateDict) -> None:
        """Take on the state that `save` returned. Raise Misfit if a part is unknown, missing or of another shape."""
        require_names(memory, self.saved, self.optional, owner=self)
        for name, value in memory.items():
            present = getattr(self, name)
            if present is None:
                continue
            if isinstance(present, Checkpointed) != isinstance(value, dict):
                raise Misfit(f"its {name} is not of the kind that {type(self).__name__} keeps")
            if isinstance(present, Checkpointed):
                present.load(value)
                continue
            # A single number may stand for an array whose shape only the first sample shows.
            if np.ndim(present) and np.shape(present) != value.shape:
                raise Misfit(f"its {name} has the shape {value.shape}, where {np.shape(present)} is needed")
            _set(self, name, value)


def require_names(memory: StateDict, names: Collection[str], optional: Collection[str], owner: object) -> None:
    """Raise Misfit unless the memory has exactly these names, apart from optional ones that it may lack."""
    for name in memory:
        if name not in names:
            raise Misfit(f"it holds {name!r}, which {type(owner).__name__} does not keep")
    for name in names:
        if name not in memory and name not in optional:
            raise Misfit(f"it lacks {name!r}, which {type(owner).__name__} needs")


def _set(owner: Checkpointed, name: str, value: Array) -> None:
    """Set an attribute to a saved array. An attribute that is a Python integer stays one."""
    is_counter = type(getattr(owner, name, None)) is int and value.ndim == 0 and value.dtype.kind == "i"
    setattr(owner, name, int(value) if is_counter else value)


def save_all_arrays(owner: Checkpointed) -> StateDict:
    """Return the state of a user's object. It declares none, so every array among its attributes is saved."""
    memory = owner.save()
    for name, value in vars(owner).items():
        if isinstance(value, Checkpointed):
            memory[name] = save_all_arrays(value)
        elif isinstance(value, np.ndarray | np.generic):
            memory[name] = np.array(value)
    return memory


def load_all_arrays(owner: Checkpointed, memory: StateDict) -> None:
    """Give a user's object the state that `save_all_arrays` returned. It may not have made all its attributes yet."""
    for name, value in memory.items():
        present = getattr(owner, name, None)
        if not isinstance(value, dict):
            _set(owner, name, value)
        elif isinstance(present, Checkpointed):
            load_all_arrays(present, value)
        else:
            raise Misfit(f"it holds {name!r}, which {type(owner).__name__} does not keep")


def to_json(value: Any) -> Any:
    """Return an array, or a StateDict of them, as lists. NaN becomes None, since JSON has no NaN.

    A complex array becomes {"real": ..., "imag": ...}.
    """
    if isinstance(value, dict):
        return {name: to_json(part) for name, part in value.items()}
    if np.iscomplexobj(value):
        return {"real": value.real.tolist(), "imag": value.imag.tolist()}
    if value.dtype.kind == "f" and np.isnan(value).any():
        value = np.where(np.isnan(value), np.array(None), value)
    return value.tolist()


def from_json(value: object) -> Any:
    """Return the array or the StateDict that `to_json` was given."""
    if not isinstance(value, dict):
        array = np.array(value)
        return array.astype(float) if array.dtype == object else array
    if value.keys() == {"real", "imag"}:
        return np.array(value["real"]) + 1j * np.array(value["imag"])
    return {name: from_json(part) for name, part in value.items()}
