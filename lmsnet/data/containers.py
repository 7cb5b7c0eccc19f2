"""Opens a file as sheets, whatever holds them: text, gzip, zip, xlsx, Parquet, JSON lines, WAV or .npy."""

import csv
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet.data.delimited import read_delimited
from lmsnet.data.sheets import MOST_DAMAGED, Sheet
from lmsnet_node import limits
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.parsing.decoding import decode
from lmsnet_node.parsing.headers import Header
from lmsnet_node.settings.data import WIDE_COLUMN

NOT_DATA = re.compile(r"\.|~\$|readme|licen[cs]e|thumbs\.db|.*\.(md|toml|pdf)$", re.I)  # among a folder's files
GZIP, ZIP, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"PAR1"
DEEPEST = 2  # as in a zip of gzipped files
_decode_json = msgspec.json.Decoder(float_hook=str).decode


@dataclass
class Opener:
    """Opens one file. All that it unpacks to must fit the limit of a plain file."""

    wanted: Sequence[str]  # columns that the header is known by
    encoding: str | None = None
    columns: list[str] | None = None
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
            content = self._as_utf8(name, content)
            is_json = re.match(rb'\s*(\[\s*)?\{\s*"', content) or re.match(rb'.*\n\{".*\}\s*\n\{"', content[: 2**16])
            file = io.BytesIO(content)
            del content  # so that the reader can free it
            yield path, _json(name, file) if is_json else read_delimited(name, file, self.wanted, self.columns)

    def _as_utf8(self, name: str, content: bytes) -> bytes:
        try:
            text = decode(content, self.encoding)
        except LookupError as error:
            raise BadInput(f"{name} cannot be read as {self.encoding}: {error}; correct data.encoding") from None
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
                sheets[title] = read_delimited(f"{name}, sheet {title}", text, self.wanted, self.columns)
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
        table = pa.Table.from_batches(batches, file.schema_arrow).flatten()
        plain = [at for at, kind in enumerate(table.schema.types) if not pa.types.is_nested(kind)]
        # As text, a 32-bit 19.9 stays 19.9, and times and labels take the way that they take in any other file.
        cells = [pc.cast(table.column(at).combine_chunks(), pa.string()).fill_null("") for at in plain]
        names = [re.sub(r"^__index_level_\d+__$", "", table.column_names[at]) for at in plain]
        return Sheet(name, Header(names), cells, np.arange(1, table.num_rows + 1))


def _json(name: str, file: io.BytesIO) -> Sheet:
    """An object per line, or one list of objects. The keys of a nested object are joined with a dot."""
    records: list[dict[str, str]] = []
    lines: list[int] = []
    damaged: list[int] = []
    is_list = file.getvalue().lstrip()[:1] == b"["
    for number, line in enumerate([file.read()] if is_list else file.read().splitlines(), 1):
        try:
            value = _decode_json(re.sub(rb":\s*NaN\b", b":null", line) if b"NaN" in line else line)
            records += [dict(_flatten(record, "")) for record in (value if is_list else [value])]
            lines += range(1, len(records) + 1) if is_list else [number]
        except (msgspec.DecodeError, AttributeError, RecursionError):
            damaged += [number] * bool(line.strip())
    require(
        records and len(damaged) <= max(MOST_DAMAGED * len(records), 2),
        f"{name}, line {min(damaged, default=1)}: this is not a whole JSON object; write one object on each line",
    )
    names = list(dict.fromkeys(key for record in records for key in record))
    require_range(f"the number of cells in {name}", len(names) * len(records), 1, limits.RECORDED_VALUES)
    cells = [pa.array([record.get(key, "") for record in records], pa.string()) for key in names]
    return Sheet(name, Header(names), cells, np.array(lines), damaged)


def _flatten(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, str(value).strip()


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
