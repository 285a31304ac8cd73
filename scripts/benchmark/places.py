"""Installed models, and the memory of a download and an upload."""

import os
import shutil
from pathlib import Path

from scripts.benchmark.timing import BIN, SHARP, make, race, row, run, times
from tests.support.programs import ollama_server
from tests.support.servers import Hub, serving


def installed(model: Path, runs: int) -> None:
    home = model.with_name("home")
    models = home / ".lmstudio" / "models"
    models.mkdir(parents=True)
    first = make(models / "0.gguf", 2, "--sparse")
    for index in range(1, 50):
        run(["cp", "--sparse=always", first, models / f"{index}.gguf"])
    alone = ["env", "-i", f"HOME={home}", f"OLLAMA_MODELS={home}/none"]
    (peer,) = race(
        1,
        [["sh", "-c", 'for n in 0 1 2 3 4; do "$0" "$1/$n.gguf"; done', BIN / "gguf-dump", models]],
    )
    (ours,) = race(runs, [[*alone, SHARP, "inspect", "--installed"]])
    row("`gguf-dump`, 5 models", peer)
    row("`inspect --installed`, 50 models", ours, f"{times(ours, peer)} that time")
    shutil.rmtree(home)


def transfers(model: Path) -> None:
    """Over loopback, so only the memory means anything."""
    folder = model.with_name("transfers")
    (folder / "repo").mkdir(parents=True)
    os.link(model, folder / "repo" / model.name)
    with serving(Hub(folder / "repo")) as address:
        hub = ["env", f"HF_ENDPOINT={address}", f"HF_HOME={folder}/hub"]
        row(
            "`patch hf://... OUT`",
            run([*hub, SHARP, "patch", f"hf://acme/model/{model.name}", folder]),
        )
    with ollama_server(folder) as variables:
        ollama = ["env", *(f"{name}={value}" for name, value in variables.items())]
        # Ollama 0.24 stores the model and does not use its template, which ends in exit code 1.
        upload = [*ollama, SHARP, "patch", model, "ollama://new", "--skip-checks"]
        timing = run(upload, may_fail=True)
    if not any((folder / "models" / "manifests").rglob("latest")):
        raise SystemExit("the upload failed")
    row("`patch IN ollama://NAME`", timing)
    shutil.rmtree(folder)
