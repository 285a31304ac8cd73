"""Run one client's session where it can reach nothing but the stand-in server.

`capture` starts this module in new namespaces. There the network has only loopback, `/etc` and the
home folder are empty, and the client's environment holds only what is written here and in its
session. Every process of the client ends with the namespace.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from scripts.clients.sessions import CLIENTS, Client
from scripts.clients.stand_in import FILES, Json, Script, serving
from scripts.environment import ROOT

_NAMESPACES = ("--map-root-user", "--net", "--mount", "--pid", "--mount-proc", "--kill-child")
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_HOME, _PROJECT = Path("/run/home"), Path("/run/project")
_VARIABLES = {"PATH": _PATH, "HOME": str(_HOME), "LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}
_COMMAND_SECONDS = 180


def capture(client: Client, folder: Path) -> list[Json]:
    """Return the `route` and the `body` of each request in a session of the copy in `folder`."""
    unshare = shutil.which("unshare") or "unshare"
    command = [unshare, *_NAMESPACES, sys.executable, "-m", __name__, client.name, str(folder)]
    done = subprocess.run(command, env=_VARIABLES, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    requests: list[Json] = json.loads(done.stdout)
    return requests


def _furnish() -> None:
    """Hide the machine's settings and sockets, and make the files that the model asks for."""
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("This runs only in the namespaces that `python -m scripts.clients` makes.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for folder in ("/run", "/etc"):
        subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "none", folder], check=True)
    Path("/etc/passwd").write_text(f"root:x:0:0::{_HOME}:/bin/bash\n")
    for made in (_HOME, _HOME / "tmp", _PROJECT):
        made.mkdir()
    os.chdir(_PROJECT)
    for name in FILES:
        Path(name).write_text(f"This is {name}.\n")


def _run(client: Client, folder: Path) -> list[Json]:
    script = Script(client.reading)
    with serving(script) as url:
        session = client.session(folder, url)
        for command in session.commands:
            subprocess.run(
                command,
                env=_VARIABLES | {"TMPDIR": str(_HOME / "tmp")} | session.variables,
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                timeout=_COMMAND_SECONDS,
                check=True,
            )
    return script.requests


if __name__ == "__main__":
    (named,) = (client for client in CLIENTS if client.name == sys.argv[1])
    _furnish()
    json.dump(_run(named, Path(sys.argv[2])), sys.stdout)
