"""Running the command line as a user does, in a process of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "sharp_gguf"]


@dataclass(frozen=True)
class Ran:
    code: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode(errors="replace").replace("\r\n", "\n")

    @property
    def files(self):
        report = json.loads(self.raw)
        assert report["schema_version"] == 1
        return report["files"]


def run(*arguments, code=0, stdin=b"", **variables):
    """`variables` are added to the environment. A `code` of None stands for either verdict."""
    command, environment = [*COMMAND, *map(str, arguments)], os.environ | variables
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment)
    ran = Ran(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
    assert "Traceback" not in ran.err, ran.err
    assert ran.code in ((0, 1) if code is None else (code,)), ran
    return ran
