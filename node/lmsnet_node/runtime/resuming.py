"""Decides whether a member goes on from the model in its folder, and keeps that model safe if it does not."""

import shutil
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from pathlib import Path
from statistics import median_low

from lmsnet_node.catalog import defaults_of
from lmsnet_node.checkpoint import Misfit, from_json
from lmsnet_node.errors import BadInput, require
from lmsnet_node.member.member import Member
from lmsnet_node.migration import read_memory
from lmsnet_node.parsing.steps import is_same_step, step_seconds
from lmsnet_node.runtime import files
from lmsnet_node.runtime.counters import learner_in
from lmsnet_node.runtime.peers import PEERS
from lmsnet_node.settings import Method, Plan
from lmsnet_node.settings.method import NUMBER_KEYS

# A model that differs in one of these means something else, or has other parts.
MODEL_SETTINGS = ("protocol", "filter", "taps", "numbers", "target", "inputs")
SHAPING_KEYS = ("order", "partial", "blend")
FIX = "start it as before, or choose another --out, or add --fresh, which keeps that model aside"


class Resume(Enum):
    """What the user wants done with a saved model."""

    ALWAYS = auto()  # a model that does not fit is an error
    IF_IT_FITS = auto()  # a model that does not fit is set aside
    NEVER = auto()  # any model is set aside
    UNASKED = auto()  # as IF_IT_FITS for an endless live node; any other starts afresh


def wish_to_resume(resume: bool | None, fresh: bool) -> Resume:
    """Return what the options --resume and --fresh ask for."""
    require(not (resume and fresh), "--resume and --fresh contradict each other; keep one")
    if resume:
        return Resume.ALWAYS
    return Resume.NEVER if fresh else Resume.UNASKED


@dataclass
class Inheritance:
    """What a member that is about to start does with the earlier boots in its folder."""

    folder: Path | None
    saved: files.SavedModel | None = None  # the model to go on from
    reason_to_set_aside: str = ""
    warnings: list[str] = field(default_factory=list)
    goes_on: bool = False  # from the earlier boots, even if they have saved no model
    _aside: Path | None = None  # where `set_aside` has moved them

    def set_aside(self) -> None:
        """Move the earlier boots to a folder beside this one, if the member is not to go on from them."""
        if not (self.folder and self.reason_to_set_aside):
            return
        is_nameless = self.folder.name in ("", "..")
        folder = self.folder.resolve() if is_nameless else self.folder
        candidates = (folder.with_name(f"{folder.name}.{number}") for number in count(1))
        self._aside = next(path for path in candidates if not path.exists())
        _move_boots(self.folder, self._aside)
        self.warnings.append(f"{self.reason_to_set_aside}; it starts afresh, and that model is now in {self._aside}")

    def bring_back(self) -> str | None:
        """Undo `set_aside`, after a start that has learnt nothing. Return what to tell the user."""
        if not (self.folder and self._aside):
            return None
        _move_boots(self._aside, self.folder)
        self._aside.rmdir()
        return f"this node has learnt nothing, so the earlier model is back in {self.folder}"

    def pass_to(self, member: Member, plan: Plan) -> None:
        """Load the saved model, if there is one to go on from, into a member that has just been built."""
        if self.saved:
            try:
                _resume(member, self.saved, plan)
            except Misfit as misfit:
                raise BadInput(f"the model saved in {self.folder} does not fit this node: {misfit}; {FIX}") from None


def inheritance_of(folder: Path | None, plan: Plan, wish: Resume, step: float | None = None) -> Inheritance:
    """Compare a folder's model with a plan. `step` is the time between two readings, if it is known."""
    found = Inheritance(folder)
    if wish is Resume.UNASKED and plan.model.live and plan.run.rounds is None:
        wish = Resume.IF_IT_FITS
    saved = files.last_model(folder, found.warnings.append) if folder else None
    if saved is None:
        found.goes_on = wish in (Resume.ALWAYS, Resume.IF_IT_FITS)
        if wish is Resume.ALWAYS:
            found.warnings.append(f"{folder} holds no model to resume, so this node starts afresh")
    elif wish is Resume.NEVER or (wish is Resume.UNASKED and saved["settings"]["data"] == "live"):
        # What a live node has learnt cannot be learnt again, so a later model must not bury it.
        found.reason_to_set_aside = f"this node was not asked to resume the model in {folder}"
    elif wish is not Resume.UNASKED:
        if misfit := _misfit(saved, plan, step):
            found.reason_to_set_aside = f"the model saved in {folder} has {misfit}"
            require(wish is Resume.IF_IT_FITS, f"{found.reason_to_set_aside}; {FIX}")
        else:
            found.saved = saved
            found.goes_on = True
            found.warnings += [
                f"the saved model has {change}; it goes on from there" for change in _changes(saved, plan)
            ]
    return found


def saved_step(model: files.SavedModel) -> float | None:
    """Return the time between two of the readings that a model has learnt, if that is known."""
    if step := model.get("step"):
        return float(step)
    if given := model.get("data", {}).get("step"):
        return step_seconds(given)
    # A live node that was given no step has measured it.
    gaps = model["memory"].get("source", {}).get("timeline", {}).get("gaps")
    return float(f"{median_low(gaps):.3g}") if gaps else None


def _difference(key: str, theirs: object, ours: object) -> str:
    return f"{key} = {theirs}, and this node has {ours}"


def _misfit(saved: files.SavedModel, plan: Plan, step: float | None) -> str | None:
    """Return the first difference that makes a saved model useless under this plan."""
    agreement = plan.agreement()
    for key in MODEL_SETTINGS:
        is_implied = key == "taps" and plan.signal is None  # by the inputs, which the user knows better
        if saved["settings"][key] != agreement[key] and not is_implied:
            return _difference(key, saved["settings"][key], agreement[key])
    theirs = _keys_of(Method(**saved["method"]))
    ours = _keys_of(plan.method)
    for key in SHAPING_KEYS:
        if (theirs.get(key) or None) != (ours.get(key) or None):
            return _difference(key, theirs.get(key), ours.get(key))
    their_step = saved_step(saved) if step else None
    if step and their_step and not is_same_step(step, their_step):
        return _difference("step", f"{their_step:g} s", f"{step:g} s")
    return None


def _changes(saved: files.SavedModel, plan: Plan) -> list[str]:
    """Return the differences that a saved model can adapt to."""
    earlier = Method(**saved["method"])
    theirs = _keys_of(earlier)
    ours = _keys_of(plan.method)
    keys = dict.fromkeys([*NUMBER_KEYS, "weights", *earlier.options, *plan.method.options])
    return [_difference(key, theirs.get(key), ours.get(key)) for key in keys if theirs.get(key) != ours.get(key)]


def _keys_of(method: Method) -> dict[str, object]:
    """Return all the keys of a method, with its filter's defaults for those that it does not give."""
    return defaults_of(method.filter_class) | method.settings() | method.options


def _resume(member: Member, saved: files.SavedModel, plan: Plan) -> None:
    """Load a saved model into a member, but for the parts that its changed settings have made useless."""
    memory = read_memory(saved["memory"])
    weights = None
    theirs = saved["settings"]
    ours = plan.agreement()
    if theirs["weights"] != ours["weights"]:
        memory.pop("rule", None)
    # The scaling follows the rounds that are trained on, so it may have changed. The weights in raw units still hold.
    if theirs["scaling"] != ours["scaling"] and saved["weights"] is not None:
        weights = from_json(saved["weights"])
        if weights.shape != member.learner.state.shape:
            raise Misfit("it has another scaling")
        if str(None) in (theirs["scaling"], ours["scaling"]):  # what the filter remembers is in other units
            learner_in(memory)["filter"] = member.learner.filter.save()
    member.resume(saved["round"], memory, weights)


def _move_boots(source: Path, destination: Path) -> None:
    """Move a member's boots and its list of peers. Other files stay, since they may be the user's."""
    destination.mkdir(exist_ok=True)
    for path in (*files.boots(source), *source.glob(PEERS)):
        shutil.move(path, destination / path.name)
