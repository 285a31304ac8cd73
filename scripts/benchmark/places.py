"""Installed models, and the memory of a download and an upload."""

import os
import shutil
from pathlib import Path

from scripts.benchmark.timing import BIN, MIB, SHARP, Command, make, race, row, run, times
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


def relinking(model: Path, runs: int) -> None:
    """In a cache that `huggingface_hub` fills. Each run is undone before the next."""
    from tests.support.files import model_folder
    from tests.support.hub_cache import Repositories
    from tests.support.stock import stock

    folder = model.with_name("relinking")
    hub = Repositories(folder / "published")
    os.link(model, hub.publish("acme/gguf/model-Q8_0.gguf"))
    mine = shutil.copy(model, folder)
    own = model_folder(
        hub.publish("acme/folder/x").parent,
        {"chat_template.jinja": stock("qwen3")},
        {"model_type": "qwen3"},
    )
    with (own / "model.safetensors").open("wb") as weights:
        weights.truncate(model.stat().st_size)
    alone = ["env", "-i", f"HOME={folder}", f"OLLAMA_MODELS={folder}/none"]

    def download(*names: str) -> None:
        with serving(hub) as address:
            for name in names:
                run(
                    [
                        *alone,
                        f"HF_ENDPOINT={address}",
                        "HF_HUB_DISABLE_TELEMETRY=1",
                        BIN / "hf",
                        "download",
                        name,
                    ]
                )

    def undo() -> None:
        run([*alone, SHARP, "restore", "--installed", own, mine, "--yes"])

    download("acme/gguf", "acme/folder")
    relink = [*alone, SHARP, "patch", "acme/gguf:Q8_0", "--relink"]
    commands: list[Command] = [
        [*alone, SHARP, "fix", own],
        [*alone, SHARP, "fix", "acme/folder", "--relink"],
        [*alone, SHARP, "patch", mine, "--in-place"],
        relink,
    ]
    in_place, relinked, patched, gguf = race(3 * runs, commands, undo)
    row("`fix FOLDER`", in_place)
    row(
        "`fix owner/repo --relink`, that folder", relinked, f"{times(relinked, in_place)} that time"
    )
    row("`patch --in-place`", patched)
    free_bytes = shutil.disk_usage(folder).free
    run(relink)
    space = f"{(free_bytes - shutil.disk_usage(folder).free) / MIB:.2f} MiB of new space"
    row("`patch owner/repo:QUANT --relink`", gguf, f"{times(gguf, patched)} that time; {space}")
    shutil.rmtree(folder)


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
