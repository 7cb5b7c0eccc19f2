"""Bytes to text."""

import chardet

# Mostly numbers are too little to tell other encodings by; data.encoding names those.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251")


def decode(content: bytes, encoding: str | None = None) -> str | None:
    """None if it is not text."""
    encoding = encoding or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)["encoding"]
    return encoding and content.decode(encoding, errors="replace").removeprefix("\ufeff")
