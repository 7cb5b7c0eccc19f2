"""The bytes of a file to text."""

import io

# A header is too little to tell other encodings by; data.encoding names those.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251")


def decode(content: bytes, encoding: str | None = None) -> str | None:
    """Return None if it is not text."""
    if content.isascii() and b"\0" not in content[:4]:
        return content.decode(encoding or "ascii", errors="replace")
    import chardet  # which is slow to load

    # Lines of plain numbers would drown a header, and a few bytes that a power cut has torn would rule out UTF-8.
    lines = [line for at, line in enumerate(io.BytesIO(content)) if not at or not line.isascii() or b"\0" in line]
    whole = [line for line in lines if not line.isascii() and line.decode(errors="replace").encode() == line]
    telling = b"".join(whole if 4 * len(whole) >= len(lines) else lines)
    encoding = encoding or chardet.detect(telling, include_encodings=ENCODINGS)["encoding"]
    return encoding and content.decode(encoding, errors="replace").removeprefix("\ufeff")
