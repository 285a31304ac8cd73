"""The cost of changing a model in the Hugging Face cache, and of a download and an upload."""

import os
import shutil
from pathlib import Path

from scripts.benchmark.timing import (
    MIB,
    SHARP,
    Workspace,
    at_home,
    in_place,
    program,
    race,
    row,
    run,
    table,
    times,
)
from scripts.loop_disk import used_bytes
from tests.support.programs import ollama_server
from tests.support.servers import Hub, serving


def transfers(workspace: Workspace) -> None:
    """Patch a model on its way over loopback, where only the memory means anything."""
    model, folder = workspace.model, workspace.folder / "transfers"
    (folder / "repo").mkdir(parents=True)
    os.link(model, folder / "repo" / model.name)
    table()
    with serving(Hub(folder / "repo")) as address:
        with_hub = ["env", f"HF_ENDPOINT={address}", f"HF_HOME={folder}/hub"]
        download = [*with_hub, SHARP, "patch", f"hf://acme/model/{model.name}", folder]
        row("`patch hf://... OUT`", run(download))
    with ollama_server(folder) as variables:
        with_ollama = ["env", *(f"{name}={value}" for name, value in variables.items())]
        # Ollama 0.24 stores the model and does not use its template, which ends in exit code 1.
        upload = [*with_ollama, SHARP, "patch", model, "ollama://new", "--skip-checks"]
        timing = run(upload, may_fail=True)
    if not any((folder / "models" / "manifests").rglob("latest")):
        raise SystemExit("the upload failed")
    row("`patch IN ollama://NAME`", timing)
    shutil.rmtree(folder)


def relinking(workspace: Workspace) -> None:
    """Time a patch in a cache that `hf download` has filled, beside one of a plain file."""
    from tests.support.hub_cache import Repositories

    home = workspace.folder / "relinking"
    hub = Repositories(home / "published")
    os.link(workspace.model, hub.publish("acme/gguf/model-Q8_0.gguf"))
    plain_file = Path(shutil.copy(workspace.model, home))
    with serving(hub) as address:
        with_hub = [*at_home(home), f"HF_ENDPOINT={address}", "HF_HUB_DISABLE_TELEMETRY=1"]
        run([*with_hub, program("hf"), "download", "acme/gguf"])

    def undo() -> None:
        run([*at_home(home), SHARP, "restore", "--installed", plain_file, "--yes"])

    relink = [*at_home(home), SHARP, "patch", "acme/gguf:Q8_0", "--relink"]
    commands = [[*at_home(home), *in_place(plain_file)], relink]
    patched, relinked = race(2 * workspace.runs, commands, undo)
    bytes_before = used_bytes(home)
    run(relink)
    space = f"{(used_bytes(home) - bytes_before) / MIB:.2f} MiB of new space"
    table()
    row("`patch --in-place`", patched)
    note = f"{times(relinked, patched)} that time; {space}"
    row("`patch owner/repo:QUANT --relink`", relinked, note)
    shutil.rmtree(home)
