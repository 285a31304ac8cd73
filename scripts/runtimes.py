"""Install mlx-lm, vLLM and a newer llama.cpp for the tests, in `.tools/runtimes`. Linux only.

vLLM goes without the packages that only a graphics card needs, since just its request code runs.
"""

import re
import subprocess
import venv
from importlib import metadata

from scripts.environment import ROOT

FOLDER = ROOT / ".tools" / "runtimes"
_PINNED = ("mlx[cpu]", "mlx-lm==0.32.2", "xllamacpp==2026.10.11549", "transformers==5.27.*")
_FOR_A_CARD = re.compile(
    r"extra ==|^(torch|PyNv|flashinfer|tilelang|nvidia|nvtx|fastsafe|instant|quack|tokenspeed"
    r"|humming|numba|opencv)"
)


def _pip(*arguments: str) -> None:
    command = [str(FOLDER / "bin" / "python"), "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*command, "--no-warn-conflicts", *arguments], check=True)


if __name__ == "__main__":
    venv.create(FOLDER, with_pip=True)
    _pip("--no-deps", "vllm==0.36.0")
    (vllm,) = metadata.distributions(
        name="vllm", path=[str(next(FOLDER.glob("lib/*/site-packages")))]
    )
    needed = (line for line in vllm.requires or () if not _FOR_A_CARD.search(line))
    _pip(*_PINNED, "torch==2.13.0", *needed)
