"""Bytes to text."""

import io

# A header is too little to tell other encodings by; data.encoding names those.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251")


def encoding_of(content: bytes) -> str | None:
    """None if it is not text. Rows of plain numbers are kept from the detector, since they drown a header."""
    if content.isascii() and content.translate(None, b"\t\r\n").decode().isprintable():
        return "utf-8"
    import chardet  # which is slow to load, and takes memory that most sensors can save

    telling = content if content.isascii() else b"".join(line for line in io.BytesIO(content) if not line.isascii())
    return chardet.detect(telling, include_encodings=ENCODINGS)["encoding"]


def decode(content: bytes, encoding: str | None = None) -> str | None:
    encoding = encoding or encoding_of(content)
    return encoding and content.decode(encoding, errors="replace").removeprefix("\ufeff")
