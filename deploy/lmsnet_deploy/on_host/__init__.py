"""Scripts that are sent to a host as text, because they must run where lmsnet is not installed.

Each uses the standard library alone, and imports none of the others.
"""

from pathlib import Path


def command(python: str, script: str, *arguments: str) -> list[str]:
    """Return the command that has a host's interpreter run one of these scripts, such as "probe"."""
    source = Path(__file__).with_name(f"{script}.py").read_text()
    # Python before 3.9 must be able to read the annotations, if only to report its version.
    return [python, "-I", "-c", "from __future__ import annotations\n" + source, *arguments]
