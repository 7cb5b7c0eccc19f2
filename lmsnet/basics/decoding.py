"""The bytes of a file to text."""

import io
import re

# A header is too little to tell other encodings by; data.encoding names those.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251")


def decode(content: bytes, encoding: str | None = None) -> str | None:
    """Return None if it is not text."""
    if content.isascii() and b"\0" not in content[:4]:
        return content.decode(encoding or "ascii", errors="replace")
    import chardet  # which is slow to load

    # Lines of plain numbers would drown a header, and a few bytes that a power cut has torn would rule out UTF-8.
    telling = content if content.isascii() else b"".join(line for line in io.BytesIO(content) if not line.isascii())
    whole = telling.decode(errors="ignore").encode()
    is_torn = len(telling) - len(whole) < len(re.findall(rb"[\xc2-\xf4]", whole))
    encoding = encoding or chardet.detect(whole if is_torn else telling, include_encodings=ENCODINGS)["encoding"]
    return encoding and content.decode(encoding, errors="replace").removeprefix("\ufeff")
