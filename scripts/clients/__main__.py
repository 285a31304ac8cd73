"""Capture the clients' requests anew, and write them into the package. It is not run in CI.

It needs Linux on x86-64, npm, `unshare` and `ip`. The clients go into the folder that is named, and
so do the sessions as they were captured. A session that is there already is not run again.
"""

import argparse
import json
import subprocess
import venv
from pathlib import Path

from scripts.clients import isolated, reducing
from scripts.clients.sessions import CLIENTS, COMPANIONS, Client
from scripts.clients.stand_in import Json
from scripts.environment import ROOT

_KEPT_PATH = ROOT / "sharp_gguf" / "checks" / "clients" / "requests.jsonl"


def _install(folder: Path) -> None:
    """Install every client at its pinned version, and run none of npm's install scripts."""
    from_npm = [f"{client.package}@{client.version}" for client in CLIENTS if client.is_on_npm]
    npm = ["npm", "install", "--prefix", str(folder / "node"), "--ignore-scripts", "--no-audit"]
    subprocess.run([*npm, "--no-fund", "--no-package-lock", *from_npm], check=True)
    venv.create(folder / "python", with_pip=True, symlinks=True)
    from_pypi = [
        f"{client.package}=={client.version}" for client in CLIENTS if not client.is_on_npm
    ]
    pip = [str(folder / "python/bin/python"), "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, *from_pypi, *COMPANIONS], check=True)


def _session_path(client: Client, folder: Path) -> Path:
    return folder / "raw" / f"{client.name}-{client.version}.json"


def _records(client: Client, folder: Path) -> list[Json]:
    """Return what the package keeps of one client's session."""
    session = json.loads(_session_path(client, folder).read_text("utf-8"))
    return [
        {
            "client": client.name,
            "version": client.version,
            "stage": stage,
            "route": request["route"],
            "body": reducing.reduced(
                request["body"], session, shows_tools=stage == reducing.TOOL_LOOP
            ),
        }
        for stage, request in reducing.stages(session).items()
    ]


def main() -> None:
    """Install and run the clients whose sessions are missing, and write the package's file."""
    parser = argparse.ArgumentParser(prog="python -m scripts.clients", description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder outside the repository; it takes 2 GB")
    folder = parser.parse_args().folder.resolve()
    if folder.is_relative_to(ROOT):
        parser.error("the folder must lie outside the repository: it holds the clients' own texts")
    missing = [client for client in CLIENTS if not _session_path(client, folder).exists()]
    if missing:
        (folder / "raw").mkdir(parents=True, exist_ok=True)
        _install(folder)
    for client in missing:
        session = isolated.capture(client, folder)
        _session_path(client, folder).write_text(json.dumps(session), "utf-8")
    lines = (f"{json.dumps(record)}\n" for client in CLIENTS for record in _records(client, folder))
    _KEPT_PATH.write_text("".join(lines), "utf-8", newline="\n")


if __name__ == "__main__":
    main()
