"""Files cross ssh as one zip archive."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path


def pack(root: Path, paths: Iterable[Path], compress: bool = True) -> bytes:
    """Paths that are not files are left out."""
    buffer = io.BytesIO()
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(buffer, "w", method, compresslevel=1) as archive:
        for path in filter(Path.is_file, paths):
            archive.writestr(str(path.relative_to(root)), path.read_bytes())
    return buffer.getvalue()
