"""The run folder: how it is laid down, and how it is opened again."""

import json
import platform
import re
import secrets
import shutil
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tomli_w

from lmsnet.data.recording import REFUSED, refusal_notes, refusals_csv
from lmsnet.store.trust import SEAL, is_sealed, reading, require_self_contained, seal
from lmsnet_deploy.folder import CONTROL, FAULTS, PLAN, SAMPLES, Job
from lmsnet_node import limits
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.plugins import loading
from lmsnet_node.plugins.loading import CODE
from lmsnet_node.runtime.files import FORMAT, write_whole
from lmsnet_node.settings import Plan
from lmsnet_node.sources.recorded import Recorded, sample_files
from lmsnet_node.table import each_of

if TYPE_CHECKING:
    from lmsnet.experiment.resolved import ResolvedExperiment

MANIFEST, EXPERIMENT = "manifest.json", "experiment.toml"
SUMMARY, REPORT, FIGURES = "summary.json", "report.html", "figures"
RESERVED = (CODE, CONTROL, SAMPLES, FIGURES, "hosts", SEAL)
KINDS = ("run", "compare", "simulate", "predict", "replay")
NOT_OWN = "it was not made by you on this machine, or has been changed since"


@dataclass
class Entry:
    """One method of a run folder."""

    job: Job
    name: str
    sensors: list[str]
    samples: str | None = None  # the folder of its recording
    sensor_notes: list[dict[str, Any]] | None = None
    places: list[list[float]] | None = None
    swept: tuple[str, Any] | None = None  # the method's own name, and the value or else the list of them

    @cached_property
    def plan(self) -> Plan:
        with reading(self.job.path / PLAN):
            plan = self.job.plan()
            require(plan.layout.nodes == list(range(len(self.sensors))), "its nodes are not those of the manifest")
            require_range(
                "its number of node-rounds", len(self.sensors) * (plan.run.rounds or 0), 1, limits.NODE_ROUNDS
            )
            return plan

    def recording(self) -> list[Recorded]:
        if self.samples is None:
            return []
        folder, plan = self.job.root / self.samples, self.plan
        with reading(folder):
            return [Recorded.read(folder, k, plan) for k in plan.layout.nodes]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        try:
            require_self_contained(self.path, [MANIFEST])
            text = (self.path / MANIFEST).read_bytes()
        except OSError:
            raise BadInput(
                f"{path} is not a run folder (it has no readable {MANIFEST}); name one under runs/"
            ) from None
        with reading(self.path / MANIFEST):
            self.manifest: dict[str, Any] = json.loads(text)
            found = self.manifest["format"]
            require(found == FORMAT, f"it has format {found}, and this lmsnet reads format {FORMAT}; upgrade lmsnet")
            self.entries = [self._entry(**entry) for entry in self.manifest["methods"]]
            require(self.entries and self.kind in KINDS, "it names no method, or no known command")
        methods = [entry.job.method for entry in self.entries]
        require_self_contained(self.path, [EXPERIMENT, FAULTS, *RESERVED, *methods])

    def _entry(self, folder: str, **fields: Any) -> Entry:
        entry = Entry(Job(self.path.absolute(), folder), **fields)
        for name, pattern in ((folder, r"[\w-]+"), (entry.samples or SAMPLES, rf"{SAMPLES}(/\d+)?")):
            require(re.fullmatch(pattern, name, re.ASCII), f"it names the folder {name!r}, which is not one of its own")
        return entry

    def is_own(self) -> bool:
        """Whether this user made it as it is. Only then may its hosts be contacted and its classes run."""
        return is_sealed(self.path.absolute(), self._instructions())

    def _instructions(self) -> list[Path]:
        root = self.path.absolute()
        return [root / MANIFEST, *(entry.job.path / PLAN for entry in self.entries), *(root / CODE).glob("*.py")]

    @property
    def kind(self) -> str:
        """The command that made it."""
        return self.manifest["kind"]

    @property
    def swept_keys(self) -> list[str]:
        return each_of(self.manifest["sweep"])

    def swept_values(self, entry: Entry) -> dict[str, Any]:
        keys, value = self.swept_keys, entry.swept and entry.swept[1]
        return dict(zip(keys, value if len(keys) > 1 else [value], strict=False))  # type: ignore[arg-type]

    @classmethod
    def create(
        cls,
        out: Path | None,
        kind: str,
        studies: Sequence["ResolvedExperiment"],
        points: Sequence[dict[str, Any]] = ({},),
        hosts: Any = None,
    ) -> "RunFolder":
        """One study for each point of the sweep, which has the swept keys' values."""
        first = studies[0]
        path = _claim(out, f"{first.experiment.name}-{kind}")
        entries: list[dict[str, Any]] = []
        for index, (resolved, point) in enumerate(zip(studies, points, strict=True)):
            samples = _write_samples(path, resolved, index)
            notes = {guard: _sensor_notes(resolved, guard) for guard in {plan.method.guard for plan in resolved.plans}}
            for plan in resolved.plans:
                own_name = plan.method.title
                name = f"{own_name} [{', '.join(f'{k}={v}' for k, v in point.items())}]" if point else own_name
                folder = _folder_name(name, [*RESERVED, *(entry["folder"] for entry in entries)])
                (path / folder).mkdir()
                write_whole(path / folder / PLAN, json.dumps(plan.to_json()))
                _copy_code(path, plan, resolved.experiment.code_folder)
                entries.append(
                    {
                        "folder": folder,
                        "name": name,
                        "sensors": resolved.names,
                        "samples": samples,
                        "sensor_notes": notes[plan.method.guard],
                        "places": None if resolved.places is None else resolved.places.tolist(),
                        "swept": (own_name, _one_or_all(point.values())) if point else None,
                    }
                )
        write_whole(path / EXPERIMENT, _resolved_toml(first))
        (path / FAULTS).touch()
        manifest = {
            "format": FORMAT,
            "kind": kind,
            "id": f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}",
            "title": first.tables.title or first.experiment.name,
            "about": first.tables.about,
            "remarks": list(dict.fromkeys(remark for resolved in studies for remark in resolved.remarks)),
            "versions": {"python": platform.python_version()}
            | {n: metadata.version(n) for n in ("lmsnet", "numpy", "pyzmq")},
            "hosts": hosts and asdict(hosts),
            "sweep": _one_or_all(points[0]) if points[0] else None,
            "data": first.tables.data and asdict(first.tables.data),
            "methods": entries,
        }
        write_whole(path / MANIFEST, json.dumps(manifest, indent=1))
        made = cls(path)
        if hosts or any(plan.users_classes for resolved in studies for plan in resolved.plans):
            seal(path.absolute(), made._instructions())
        return made

    def derive(self, out: Path | None, kind: str, names: Sequence[str]) -> "RunFolder":
        """A new folder with the settings and samples of some of this one's methods, but not their logs."""
        path = _claim(out, f"{self.path.resolve().name}-{kind}")
        entries = [entry for entry in self.manifest["methods"] if entry["name"] in names]
        for entry in entries:
            (path / entry["folder"]).mkdir()
            shutil.copy(self.path / entry["folder"] / PLAN, path / entry["folder"])
        if (self.path / SAMPLES).exists():
            shutil.copytree(self.path / SAMPLES, path / SAMPLES)
        shutil.copy(self.path / EXPERIMENT, path)
        write_whole(
            path / MANIFEST, json.dumps(self.manifest | {"kind": kind, "hosts": None, "methods": entries}, indent=1)
        )
        return RunFolder(path)


def _one_or_all(items: Collection[Any]) -> Any:
    return next(iter(items)) if len(items) == 1 else list(items)


def _claim(out: Path | None, name: str) -> Path:
    """An existing result is never overwritten."""
    stem = f"{_folder_name(name, [])}-{time.strftime('%Y%m%d-%H%M%S')}"
    try:
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
            require(not any(out.iterdir()), f"{out} is not empty, and nothing is overwritten; choose another --out")
            return out
        for attempt in range(1, 1000):
            path = Path("runs") / (stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            return path
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"cannot make the folder {error.filename}: {error.strerror}; choose another --out") from None
    raise BadInput("cannot make a folder under runs/; name one with --out")


def _folder_name(name: str, taken: list[str]) -> str:
    """A method's name is free text; its folder's is plain."""
    base = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60] or "method"
    folded = {other.casefold() for other in taken}
    candidates = (base if number == 1 else f"{base}-{number}" for number in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate.casefold() not in folded)


def _write_samples(path: Path, resolved: "ResolvedExperiment", index: int) -> str | None:
    if resolved.recording is None:
        return None
    name = f"{SAMPLES}/{index}" if index else SAMPLES
    (path / name).mkdir(parents=True)
    for node, columns in enumerate(resolved.recording.columns):
        np.save(sample_files(path / name, node)[0], columns, allow_pickle=False)
    for node, truth in enumerate(resolved.recording.truths or ()):
        np.save(sample_files(path / name, node)[2], truth, allow_pickle=False)
    if any(plan.method.guard for plan in resolved.plans):
        guarded = resolved.recording.guarded
        for node, verdicts in enumerate(guarded.verdicts or []):
            np.save(sample_files(path / name, node)[1], verdicts, allow_pickle=False)
        write_whole(path / name / REFUSED, refusals_csv(guarded, guarded.trained_steps(resolved.run)))
    return name


def _sensor_notes(resolved: "ResolvedExperiment", guard: bool | None) -> list[dict[str, Any]] | None:
    if resolved.recording is None:
        return None
    is_judged = guard or not resolved.recording.has_ready_regressors
    recording = resolved.recording.guarded if is_judged else resolved.recording
    steps, key = recording.trained_steps(resolved.run), "refused" if guard else "doubted"
    return [notes | {key: refusal_notes(recording, k, steps)} for k, notes in enumerate(recording.sensor_notes())]


def _copy_code(path: Path, plan: Plan, source_folder: Path) -> None:
    for name, source in loading.sources(plan.users_classes, source_folder).items():
        (path / CODE).mkdir(exist_ok=True)
        (path / CODE / name).write_bytes(source)


def _resolved_toml(resolved: "ResolvedExperiment") -> str:
    """The experiment with the defaults that it got. Data paths are absolute, so it can be run again as it is."""
    tables, folder = resolved.tables, resolved.experiment.folder
    plan = resolved.plans[0]
    document: dict[str, Any] = {key: value for key in ("title", "about") if (value := getattr(tables, key))}
    document["run"] = {key: value for key, value in asdict(resolved.run).items() if value is not None}
    document["network"] = tables.network.given() | {"nodes": len(resolved.names)}
    if isinstance(tables.network.positions, str):
        document["network"]["positions"] = str(folder / tables.network.positions)
    if plan.signal:
        document["signal"] = plan.signal.given()
    if tables.data:
        patterns = [tables.data.files] if isinstance(tables.data.files, str) else tables.data.files or []
        document["data"] = tables.data.given() | {"files": [str(folder / Path(p).expanduser()) for p in patterns]}
    document["method"] = [plan.method.given() for plan in resolved.plans]
    document["fault"] = [fault.given() for fault in tables.fault]
    return tomli_w.dumps({key: value for key, value in document.items() if value})
