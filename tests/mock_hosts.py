"""Hosts that are only folders, behind stand-ins for ssh, systemctl and loginctl. No node is started on them."""

import os
from pathlib import Path

import tomli_w

SSH = """#!/bin/bash
while [ "$1" != -- ]; do shift; done
cd "{hosts}/$2" 2> /dev/null || {{ echo "Connection timed out" >&2; exit 255; }}
HOME=$PWD XDG_CONFIG_HOME= exec sh -c "$3"
"""
# Like the real one, it enables a file by a link, and refuses a second file of the same name.
SYSTEMCTL = """#!/bin/sh
links="$HOME/.config/systemd/user"
echo "$*" >> "$HOME/systemctl.log"
[ ! -e "$HOME/may-not-$2" ] || exit 1
case $2 in
    enable) [ "$links/${3##*/}" -ef "$3" ] || { mkdir -p "$links" && ln -s "$3" "$links"; };;
    disable) rm "$links/$3";;
esac
"""
LOGINCTL = '#!/bin/sh\n[ ! -e "$HOME/may-not-linger" ] && echo Linger=yes\n'


class MockHosts:
    """Hosts whose home folders lie in `folder`. Commands reach them when PATH is set to `path_variable`."""

    def __init__(self, folder, build):
        """Every host claims to have `build` installed, so that no wheels are gathered."""
        self.folder = Path(folder).absolute()
        self._build = build
        programs = self.folder / "bin"
        programs.mkdir(parents=True, exist_ok=True)
        scripts = {"ssh": SSH.format(hosts=self.folder), "systemctl": SYSTEMCTL, "loginctl": LOGINCTL}
        for name, script in scripts.items():
            (programs / name).write_text(script)
            (programs / name).chmod(0o755)
        self.path_variable = f"{programs}{os.pathsep}{os.environ['PATH']}"

    def installation(self, host, folder="lmsnet"):
        """Return the host's `dir`."""
        return self.folder / host / folder

    def write_hosts_file(self, path, top=None, folder=None, **nodes_by_host):
        """Write a hosts file that lists these hosts, and make those that do not exist yet.

        `top` has the keys at the top of the file, and `folder` is the `dir` of every host.
        """
        top = top or {}
        default_folder = f"lmsnet-{top['name']}" if "name" in top else "lmsnet"
        tables = []
        for host, nodes in nodes_by_host.items():
            environment = self.installation(host, folder or default_folder) / "env"
            environment.mkdir(parents=True, exist_ok=True)
            (environment / "build.txt").write_text(self._build)
            if not (environment / "bin").exists():  # an installation counts only if its Python runs
                (environment / "bin").mkdir()
                (environment / "bin" / "python").symlink_to("/bin/true")
            table = {"ssh": host, "address": "127.0.0.1"}
            if nodes:
                table["nodes"] = nodes
            if folder:
                table["dir"] = folder
            tables.append(table)
        path = Path(path)
        path.parent.mkdir(exist_ok=True)
        path.write_text(tomli_w.dumps(top | {"host": tables}))
        return path

    def units(self):
        """Return the text of every unit, by its host and its node, such as "pi1 node-0"."""
        paths = sorted(self.folder.glob("*/*/lmsnet-*.service"))
        return {f"{path.parent.parent.name} {path.stem.removeprefix('lmsnet-')}": path.read_text() for path in paths}
