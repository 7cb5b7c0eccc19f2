"""systemd user units that keep nodes running on their hosts."""

from collections.abc import Sequence

# Whatever ended a node may pass: a full disk, a network that is not up yet, a neighbour that is being upgraded.
# With KillMode=mixed the node ends its own reader in good order, and systemd kills what a killed node leaves.
# NoNewPrivileges is left off, because many readers reach their sensor through sudo.
UNIT = """\
[Unit]
Description=lmsnet {title}
StartLimitIntervalSec=0

[Service]
# The code and files that it runs on: {digest}
ExecStart={command}
Restart=always
RestartSec=3
KillMode=mixed
UMask=0077

[Install]
WantedBy=default.target
"""


def unit(title: str, folder: str, arguments: Sequence[str], digest: str) -> str:
    """`folder` is the host's dir."""
    # The shell does the `cd` and finds the program, so the folder's name is only ever an argument.
    words = ["/bin/sh", "-c", 'cd "$0" && exec env/bin/python -I -m lmsnet "$@"', folder, *arguments]
    return UNIT.format(title=title, digest=digest, command=" ".join(map(_quote, words)))


def _quote(word: str) -> str:
    """By the rules of systemd.syntax and systemd.service: C escapes, %% for specifiers, $$ for variables."""
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("\r", "\\r"), ("%", "%%"), ("$", "$$")):
        word = word.replace(plain, escaped)
    return f'"{word}"'
