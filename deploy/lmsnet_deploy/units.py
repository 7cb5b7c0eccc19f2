"""systemd user units that keep nodes running on their hosts."""

from collections.abc import Sequence

UNIT = """\
[Unit]
Description=lmsnet {title}
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=2
# Bad settings do not mend by themselves.
RestartPreventExitStatus=2
NoNewPrivileges=yes
UMask=0077

[Install]
WantedBy=default.target
"""


def unit(title: str, folder: str, arguments: Sequence[str], reader: str | None) -> str:
    """`folder` is the host's dir; `reader` is a shell command whose output feeds the node."""
    # The shell does the `cd` and finds the program, so the folder's name is only ever an argument.
    feed = f"{{ {reader}\n}} | " if reader else "exec "
    script = f'cd "$0" && {feed}env/bin/python -I -m lmsnet "$@"'
    # A reader that ends, even in good order, should be started again.
    text = UNIT.replace("on-failure", "always") if reader else UNIT
    return text.format(title=title, command=" ".join(map(_quote, ["/bin/sh", "-c", script, folder, *arguments])))


def _quote(word: str) -> str:
    """By the rules of systemd.syntax and systemd.service: C escapes, %% for specifiers, $$ for variables."""
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%"), ("$", "$$")):
        word = word.replace(plain, escaped)
    return f'"{word}"'
