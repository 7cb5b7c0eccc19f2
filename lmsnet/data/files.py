"""Finds the files that an experiment names, and opens them: text, gzip, zip, xlsx, Parquet, WAV or .npy."""

import csv
import glob
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet.basics.decoding import decode
from lmsnet.data.recording import Recording
from lmsnet.data.sensors import assemble
from lmsnet.data.sheets import Sheet, to_numbers
from lmsnet.data.text import read_text
from lmsnet_node import limits
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.parsing.headers import Header
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import WIDE_COLUMN

NOT_DATA = re.compile(r"\.|~\$|readme|licen[cs]e|thumbs\.db|.*\.(md|toml|pdf)$", re.I)  # among a folder's files
GZIP, ZIP, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"PAR1"
DEEPEST = 2  # as in a zip of gzipped files
PAIRS = (("x", "y"), ("lon", "lat"), ("longitude", "latitude"))


@dataclass
class Opener:
    """Opens one file. All that it unpacks to must fit the limit of a plain file."""

    wanted: Sequence[str]  # columns that the header is known by
    data: Data
    unpacked_bytes: int = 0

    def open(self, path: Path) -> dict[Path, Sheet]:
        """Each sheet has a path: the file's own, or one below it if there are several."""
        try:
            size = path.stat().st_size
            require(size <= limits.FILE_BYTES, f"{path} has {size:,} bytes, and the limit is {limits.FILE_BYTES:,}")
            sheets = dict(self._sheets(path, path.name, path.read_bytes(), 0))
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError, pa.ArrowException) as error:
            raise BadInput(f"cannot unpack {path.name}: {error}; copy it again, or unpack it by hand") from None
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror or error}") from None
        pa.default_memory_pool().release_unused()
        return sheets

    def _count(self, name: str, size: int) -> None:
        self.unpacked_bytes += size
        require(
            self.unpacked_bytes <= limits.FILE_BYTES,
            f"{name} unpacks to more than the limit of {limits.FILE_BYTES:,} bytes; split it",
        )

    def _sheets(self, path: Path, name: str, content: bytes, depth: int) -> Iterator[tuple[Path, Sheet]]:
        require(content, f"{name} is empty; remove it, or leave it out of data.files")
        require(depth <= DEEPEST, f"{name} is packed more than {DEEPEST} levels deep; unpack it")
        if content.startswith(GZIP):
            with gzip.open(io.BytesIO(content)) as packed:
                while piece := packed.read(2**20):  # first only to measure it, which takes no memory
                    self._count(name, len(piece))
            inner = path.with_suffix("") if path.suffix.lower() == ".gz" else path
            yield from self._sheets(inner, name, gzip.decompress(content), depth + 1)
        elif content.startswith(ZIP):
            yield from self._archive(path, name, zipfile.ZipFile(io.BytesIO(content)), content, depth)
        elif content.startswith(PARQUET) and content.endswith(PARQUET):
            yield path, self._parquet(name, content)
        elif path.suffix.lower() in (".wav", ".npy"):
            yield path, _signal(name, content, path.suffix.lower() == ".wav")
        else:
            file = io.BytesIO(self._as_utf8(name, content))
            del content  # so that the reader can free it
            yield path, read_text(name, file, self.wanted, self.data)

    def _as_utf8(self, name: str, content: bytes) -> bytes:
        text = decode(content, self.data.encoding)
        if text is None or len(re.findall("[\x01-\x08\x0e-\x19]", text[:4096])) > 16:
            raise BadInput(f"{name} is not text, gzip, zip, xlsx, Parquet, WAV or .npy; unpack it, or save it as CSV")
        return text.replace("\0", "").rstrip("\x1a").encode(errors="replace")  # a power cut leaves NULs

    def _archive(
        self, path: Path, name: str, archive: zipfile.ZipFile, content: bytes, depth: int
    ) -> Iterator[tuple[Path, Sheet]]:
        self._count(name, sum(member.file_size for member in archive.infolist()))  # zipfile reads no further
        if "xl/workbook.xml" in archive.namelist():
            yield from self._workbook(path, name, content)
            return
        require("mimetype" not in archive.namelist(), f"{name} is an OpenDocument file; save it as xlsx or CSV")
        members = [m for m in archive.infolist() if not (m.is_dir() or NOT_DATA.match(PurePosixPath(m.filename).name))]
        require_range(f"the number of data files in {name}", len(members), 1, 100 * limits.NODES)
        for member in sorted(members, key=lambda member: member.filename):
            inner = path.with_suffix("") / member.filename.lstrip("/")
            yield from self._sheets(inner, f"{name}/{member.filename}", archive.read(member), depth + 1)

    def _workbook(self, path: Path, name: str, content: bytes) -> Iterator[tuple[Path, Sheet]]:
        """A worksheet may have titles and units as text does, so it is read as text. Those with notes are left out."""
        sheets, problems = {}, []
        for title, text in self._worksheets(name, content):
            try:
                sheets[title] = read_text(f"{name}, sheet {title}", text, self.wanted, self.data)
            except BadInput as error:
                problems.append(error)
        if not sheets:
            raise problems[0] if problems else BadInput(f"{name} has no rows; leave it out of data.files")
        named = {title: sum(map(sheet.has, self.wanted)) for title, sheet in sheets.items()}
        titles = [title for title in sheets if named[title] == max(named.values())]
        for title in titles:
            yield path.with_suffix("") / f"{title}.sheet" if len(titles) > 1 else path, sheets[title]

    def _worksheets(self, name: str, content: bytes) -> Iterator[tuple[str, io.BytesIO]]:
        import openpyxl

        try:
            with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it passes over
                for worksheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
                    if worksheet.sheet_state != "visible":
                        continue
                    worksheet.reset_dimensions()  # some programs state them wrongly
                    rows = []
                    for row in worksheet.iter_rows(values_only=True):
                        self._count(name, 8 * len(row))
                        rows.append(row)
                    width, text = max(map(len, rows), default=0), io.StringIO()
                    self._count(name, width * len(rows))
                    csv.writer(text, delimiter="\t").writerows([*row, *[""] * (width - len(row))] for row in rows)
                    yield worksheet.title, io.BytesIO(text.getvalue().encode())
        except BadInput:
            raise
        except (KeyError, ValueError, TypeError, SyntaxError) as error:
            raise BadInput(f"{name} is a damaged workbook ({error}); save it again, or as CSV") from None

    def _parquet(self, name: str, content: bytes) -> Sheet:
        import pyarrow.parquet

        file, batches = pyarrow.parquet.ParquetFile(pa.BufferReader(content)), []
        self._count(name, file.metadata.num_rows * file.metadata.num_columns)
        for batch in file.iter_batches(4096, use_threads=False):
            self._count(name, batch.nbytes)
            batches.append(batch)
        table = pa.Table.from_batches(batches, file.schema_arrow)
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        kinds = enumerate(table.schema.types)
        plain = [at for at, kind in kinds if not (pa.types.is_nested(kind) or re.search("binary|uuid", str(kind)))]
        # As text, a 32-bit 19.9 stays 19.9, and times and labels take the way that they take in any other file.
        cells = [pc.cast(table.column(at).combine_chunks(), pa.string()).fill_null("") for at in plain]
        names = [re.sub(r"^__index_level_\d+__$", "", table.column_names[at]) for at in plain]
        return Sheet(name, Header(names), cells, np.arange(1, table.num_rows + 1))


def _signal(name: str, content: bytes, is_sound: bool) -> Sheet:
    import soundfile

    try:
        file = io.BytesIO(content)
        values, rate_hz = soundfile.read(file) if is_sound else (np.load(file, allow_pickle=False), None)
    except (ValueError, EOFError, MemoryError, soundfile.SoundFileError) as error:
        raise BadInput(f"cannot read {name} ({error}); it must hold plain numbers") from None
    require(
        values.ndim in (1, 2) and values.dtype.kind in "biufc" and values.shape[1:] <= (limits.TAPS,),
        f"{name} holds {values.dtype} of shape {values.shape}; save numbers as (steps,) or (steps, channels)",
    )
    values = values.astype(np.result_type(values, float))
    columns = {WIDE_COLUMN: values} if values.ndim == 1 else {f"ch{i}": part for i, part in enumerate(values.T)}
    return Sheet(name, Header(columns), list(columns.values()), np.arange(1, len(values) + 1), rate_hz=rate_hz)


def find_files(patterns: str | Sequence[str] | None, folder: Path) -> list[Path]:
    require(patterns, 'data.files is missing; name the recordings, such as files = "logs/*.csv"')
    paths: list[Path] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns or []:
        exact = folder / Path(pattern).expanduser()
        if exact.is_dir():
            found = [path for path in exact.iterdir() if not NOT_DATA.match(path.name)]
        else:
            matches = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
            found = [exact] if exact.exists() else [folder / match for match in matches]
        found = sorted(filter(Path.is_file, found))
        require(found, f"no file matches {pattern!r} in {folder}; paths are relative to the experiment file")
        paths += found
    return list(dict.fromkeys(paths))


def open_sheets(paths: Sequence[Path], wanted: Sequence[str], data: Data) -> dict[str, Sheet]:
    """By names that are as short as will tell them apart. The header is the row that names most of `wanted`."""
    sheets: dict[Path, Sheet] = {}
    for path in paths:
        sheets |= Opener(wanted, data).open(path)
    choices = ([p.stem for p in sheets], [f"{p.parent.name}/{p.stem}" for p in sheets], list(map(str, sheets)))
    return dict(zip(next(names for names in choices if len(set(names)) == len(names)), sheets.values(), strict=True))


def read_recording(data: Data, folder: Path, for_recall: bool = False) -> Recording:
    return as_recording(open_sheets(find_files(data.files, folder), data.wanted_columns, data), data, for_recall)


def as_recording(sheets: dict[str, Sheet], data: Data, for_recall: bool = False) -> Recording:
    """For recall, the target column may be absent unless it is also an input."""
    used = data.used_columns()
    require(
        not data.wide or len(used) == 1,
        f"a wide file has one reading per sensor, so inputs can only name {data.target_column!r}",
    )
    data.require_used_ranges()
    if not for_recall:
        data.require_time_for_its_keys()
    spares_target = for_recall and not data.wide and all(column for column, _ in data.lag_indices())
    for sheet in sheets.values():
        if spares_target and not sheet.has(data.target_column):
            sheet.add_empty(data.target_column)
    rates = {sheet.rate_hz for sheet in sheets.values()} - {None}
    require(len(rates) < 2, f"the sound files have different rates ({sorted(map(str, rates))}); resample them to one")
    recording = assemble(sheets, data)
    return recording if for_recall else recording.require_rows()


def read_positions(path: Path) -> dict[str, list[float]]:
    """Read a file that has a sensor's name in its first column, and then x and y, or latitude and longitude."""
    sheet, *_ = Opener([name for pair in PAIRS for name in pair], Data(wide=True)).open(path).values()
    pair = next((pair for pair in PAIRS if all(map(sheet.has, pair))), None)
    if pair is None:
        raise BadInput(f"{path.name} needs the columns x and y, or lat and lon, after the sensors' names")
    places = np.column_stack(to_numbers(sheet, dict.fromkeys(pair, ("",)), None))
    if pair != PAIRS[0]:
        places[:, 0] *= np.cos(np.radians(np.nanmean(places[:, 1])))  # degrees of longitude are shorter
    names = sheet.text(next(sheet.header.named())).to_pylist()
    return {
        str(name).strip(): place.tolist() for name, place in zip(names, places, strict=True) if np.isfinite(place).all()
    }
