"""Finds the files that an experiment names, and opens them: text, gzip, zip, xlsx, Parquet, WAV or .npy."""

import csv
import glob
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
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
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.parsing.headers import Header
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import WIDE_COLUMN

# Among the files of a folder or an archive: .hidden, ~$book.xlsx, README.txt, notes.md
NOT_DATA = re.compile(r"\.|~\$|readme|licen[cs]e|thumbs\.db|.*\.(md|toml|pdf|html)$", re.IGNORECASE)
# The bytes with which each kind of file begins.
GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"
PARQUET = b"PAR1"
DEEPEST = 2  # levels of packing, as in a zip of gzipped files
FILES_PER_NODE = 100  # at most, in an archive
CELL_BYTES = 8  # that a workbook's cell counts for
CONTROL_CHARACTER = re.compile("[\x01-\x08\x0e-\x19]")  # such as NAK or BEL, but no tab, line end, EOF or escape
PROBED_CHARACTERS = 4096  # at the start of a file
MOST_CONTROL_CHARACTERS = 16  # among those, if it is text
PANDAS_INDEX = re.compile(r"^__index_level_\d+__$")  # __index_level_0__, which stands for no name in Parquet
PLANE = ("x", "y")
COORDINATES = (PLANE, ("lon", "lat"), ("longitude", "latitude"))


@dataclass
class Opener:
    """Opens one file. All that it unpacks to must fit the limit of a plain file."""

    wanted: Sequence[str]  # columns that the header is known by
    data: Data
    unpacked_bytes: int = 0

    def open(self, path: Path) -> dict[Path, Sheet]:
        """Return a file's sheets, each under a path: the file's own, or one below it if there are several."""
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

    def _count_bytes(self, name: str, size: int) -> None:
        """Add to what has been unpacked, and raise BadInput once that is too much."""
        self.unpacked_bytes += size
        require(
            self.unpacked_bytes <= limits.FILE_BYTES,
            f"{name} unpacks to more than the limit of {limits.FILE_BYTES:,} bytes; split it",
        )

    def _sheets(self, path: Path, name: str, content: bytes, depth: int) -> Iterator[tuple[Path, Sheet]]:
        """Yield the sheets of a file, or of one that lies `depth` levels deep in it. Its first bytes tell its kind."""
        require(content, f"{name} is empty; remove it, or leave it out of data.files")
        require(depth <= DEEPEST, f"{name} is packed more than {DEEPEST} levels deep; unpack it")
        if content.startswith(GZIP):
            with gzip.open(io.BytesIO(content)) as packed:
                while piece := packed.read(2**20):  # first only to measure it, which takes no memory
                    self._count_bytes(name, len(piece))
            inner = path.with_suffix("") if path.suffix.lower() == ".gz" else path
            yield from self._sheets(inner, name, gzip.decompress(content), depth + 1)
        elif content.startswith(ZIP):
            yield from self._archive(path, name, content, depth)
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
        if text is None or len(CONTROL_CHARACTER.findall(text[:PROBED_CHARACTERS])) > MOST_CONTROL_CHARACTERS:
            raise BadInput(f"{name} is not text, gzip, zip, xlsx, Parquet, WAV or .npy; unpack it, or save it as CSV")
        # A power cut leaves NULs, and DOS ends a file with Ctrl-Z.
        return text.replace("\0", "").rstrip("\x1a").encode(errors="replace")

    def _archive(self, path: Path, name: str, content: bytes, depth: int) -> Iterator[tuple[Path, Sheet]]:
        """Yield the sheets of a zip file, which may be a workbook."""
        archive = zipfile.ZipFile(io.BytesIO(content))
        self._count_bytes(name, sum(member.file_size for member in archive.infolist()))  # zipfile reads no further
        if "xl/workbook.xml" in archive.namelist():
            yield from self._workbook(path, name, content)
            return
        require("mimetype" not in archive.namelist(), f"{name} is an OpenDocument file; save it as xlsx or CSV")
        members = [m for m in archive.infolist() if not (m.is_dir() or NOT_DATA.match(PurePosixPath(m.filename).name))]
        require_range(f"the number of data files in {name}", len(members), 1, FILES_PER_NODE * limits.NODES)
        for member in sorted(members, key=lambda member: member.filename):
            inner = path.with_suffix("") / member.filename.lstrip("/")
            yield from self._sheets(inner, f"{name}/{member.filename}", archive.read(member), depth + 1)

    def _workbook(self, path: Path, name: str, content: bytes) -> Iterator[tuple[Path, Sheet]]:
        """Yield the worksheets that have the most wanted columns, which leaves out those with notes.

        A worksheet may have titles and units as text does, so it is read as text.
        """
        sheets = {}
        problems = []
        for title, text in self._worksheets(name, content):
            try:
                sheets[title] = read_text(f"{name}, sheet {title}", text, self.wanted, self.data)
            except BadInput as error:
                problems.append(error)
        if not sheets:
            raise problems[0] if problems else BadInput(f"{name} has no rows; leave it out of data.files")
        wanted_found = {title: sum(map(sheet.has, self.wanted)) for title, sheet in sheets.items()}
        titles = [title for title in sheets if wanted_found[title] == max(wanted_found.values())]
        for title in titles:
            own_path = path.with_suffix("") / f"{title}.sheet" if len(titles) > 1 else path
            yield own_path, sheets[title]

    def _worksheets(self, name: str, content: bytes) -> Iterator[tuple[str, io.BytesIO]]:
        """Yield the title of each visible worksheet, and its cells as text with tabs."""
        import openpyxl

        try:
            with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it passes over
                for worksheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
                    if worksheet.sheet_state == "visible":
                        worksheet.reset_dimensions()  # some programs state them wrongly
                        yield worksheet.title, self._with_tabs(name, worksheet.iter_rows(values_only=True))
        except BadInput:
            raise
        except (KeyError, ValueError, TypeError, SyntaxError) as error:
            raise BadInput(f"{name} is a damaged workbook ({error}); save it again, or as CSV") from None

    def _with_tabs(self, name: str, worksheet: Iterable[Sequence[object]]) -> io.BytesIO:
        """Return a worksheet's rows as text, with a tab between cells and as many cells in each."""
        rows = []
        for row in worksheet:
            self._count_bytes(name, CELL_BYTES * len(row))
            rows.append(row)
        width = max(map(len, rows), default=0)
        self._count_bytes(name, width * len(rows))
        text = io.StringIO()
        csv.writer(text, delimiter="\t").writerows([*row, *[""] * (width - len(row))] for row in rows)
        return io.BytesIO(text.getvalue().encode())

    def _parquet(self, name: str, content: bytes) -> Sheet:
        """Return the columns that hold numbers, times or text. The keys of nested ones are joined with a dot."""
        import pyarrow.parquet

        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        self._count_bytes(name, file.metadata.num_rows * file.metadata.num_columns)
        batches = []
        for batch in file.iter_batches(4096, use_threads=False):
            self._count_bytes(name, batch.nbytes)
            batches.append(batch)
        table = pa.Table.from_batches(batches, file.schema_arrow)
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        kinds = enumerate(table.schema.types)
        plain = [at for at, kind in kinds if not (pa.types.is_nested(kind) or re.search("binary|uuid", str(kind)))]
        # As text, a 32-bit 19.9 stays 19.9, and times and labels take the way that they take in any other file.
        cells = [pc.cast(table.column(at).combine_chunks(), pa.string()).fill_null("") for at in plain]
        names = [PANDAS_INDEX.sub("", table.column_names[at]) for at in plain]
        return Sheet(name, Header(names), cells, np.arange(1, table.num_rows + 1))


def _signal(name: str, content: bytes, is_sound: bool) -> Sheet:
    """Return the sheet of a WAV or .npy file. Several channels become the columns ch0, ch1, ..."""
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
    """Return the files that data.files names, each once. A pattern is a file, a folder or a glob, within `folder`."""
    if not patterns:
        raise BadInput('data.files is missing; name the recordings, such as files = "logs/*.csv"')
    if isinstance(patterns, str):
        patterns = [patterns]
    paths: list[Path] = []
    for pattern in patterns:
        exact = folder / Path(pattern).expanduser()
        if exact.is_dir():
            found = [path for path in exact.iterdir() if not NOT_DATA.match(path.name)]
        elif exact.exists():
            found = [exact]
        else:
            matches = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
            found = [folder / match for match in matches]
        found = sorted(filter(Path.is_file, found))
        require(found, f"no file matches {pattern!r} in {folder}; paths are relative to the experiment file")
        paths += found
    return list(dict.fromkeys(paths))


def open_sheets(paths: Sequence[Path], wanted: Sequence[str], data: Data) -> dict[str, Sheet]:
    """Return the sheets of these files, by names that are as short as will tell them apart.

    The header of each is the row that names most of `wanted`.
    """
    sheets: dict[Path, Sheet] = {}
    for path in paths:
        sheets |= Opener(wanted, data).open(path)
    names = [path.stem for path in sheets]
    if len(set(names)) < len(sheets):
        names = [f"{path.parent.name}/{path.stem}" for path in sheets]
    if len(set(names)) < len(sheets):
        names = list(map(str, sheets))
    return dict(zip(names, sheets.values(), strict=True))


def read_recording(data: Data, folder: Path, for_recall: bool = False) -> Recording:
    """Return the recording that a [data] table describes. Its paths are relative to `folder`."""
    sheets = open_sheets(find_files(data.files, folder), data.wanted_columns, data)
    return as_recording(sheets, data, for_recall)


def as_recording(sheets: dict[str, Sheet], data: Data, for_recall: bool = False) -> Recording:
    """Check a [data] table against these sheets, and return their recording.

    `for_recall` says that a saved model is only applied. The target may then be absent, unless it is also an input.
    """
    used = data.used_columns()
    require(
        not data.wide or len(used) == 1,
        f"a wide file has one reading per sensor, so inputs can only name {data.target_column!r}",
    )
    data.require_used_ranges()
    if not for_recall:
        data.require_time_for_its_keys()
    is_target_an_input = any(column == 0 for column, _ in data.lag_indices())
    if for_recall and not data.wide and not is_target_an_input:
        for sheet in sheets.values():
            if not sheet.has(data.target_column):
                sheet.add_empty(data.target_column)
    rates = {sheet.rate_hz for sheet in sheets.values()} - {None}
    require(len(rates) < 2, f"the sound files have different rates ({sorted(map(str, rates))}); resample them to one")
    recording = assemble(sheets, data)
    return recording if for_recall else recording.require_rows()


def read_positions(path: Path, on_globe: bool = False) -> dict[str, list[float]]:
    """Read a file that has a sensor's name in its first column, and then x and y, or latitude and longitude.

    Latitudes and longitudes become points on a flat map, or if `on_globe` is set, points in space.
    """
    wanted = [name for pair in COORDINATES for name in pair]
    sheet, *_ = Opener(wanted, Data(wide=True)).open(path).values()
    pair = next((pair for pair in COORDINATES if all(map(sheet.has, pair))), None)
    if pair is None:
        raise BadInput(f"{path.name} needs the columns x and y, or lat and lon, after the sensors' names")
    places = np.column_stack(to_numbers(sheet, missing={name: [""] for name in pair}, decimal=None))
    if pair != PLANE and on_globe:
        places = points_on_globe(places, path.name)
    elif pair != PLANE:
        places[:, 0] *= np.cos(np.radians(np.nanmean(places[:, 1])))  # degrees of longitude are shorter
    names = sheet.text(next(sheet.header.named())).to_pylist()
    return {
        str(name).strip(): place.tolist() for name, place in zip(names, places, strict=True) if np.isfinite(place).all()
    }


def points_on_globe(degrees: Array, origin: str) -> Array:
    """Return rows of (longitude, latitude) as points in space, which are the nearer the shorter the way between them.

    Unlike a flat map, that holds over any distance, near a pole and across the date line.
    """
    beyond_a_pole = degrees[abs(degrees[:, 1]) > 90, 1]
    if len(beyond_a_pole):
        raise BadInput(f"{origin} has the latitude {beyond_a_pole[0]:g}; give degrees from -90 to 90, or x and y")
    longitude, latitude = np.radians(degrees).T
    from_axis = np.cos(latitude)
    return np.column_stack([from_axis * np.cos(longitude), from_axis * np.sin(longitude), np.sin(latitude)])
