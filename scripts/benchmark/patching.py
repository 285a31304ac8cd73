"""The time of `patch`, `batch`, `set` and `inspect` on local files.

The peers that take ten seconds or more are run once: no noise could hide so large a difference.
"""

import os
import shutil
from pathlib import Path

from scripts.benchmark.timing import (
    MIB,
    SHARP,
    Workspace,
    at_home,
    cells,
    copy_sparse,
    in_place,
    make,
    program,
    race,
    restore,
    row,
    run,
    table,
    times,
)
from scripts.loop_disk import CannotMountError, loop_disk, used_bytes

REAL_BYTES = 14.5e9
"""The size of LFM2.5-24B-A2B's Q4_K_M."""
SMALL_MODELS = 1000


def beside_peers(workspace: Workspace) -> None:
    """Time `patch` and `inspect`, and the other programs that do their jobs."""
    model, runs = workspace.model, workspace.runs
    out, template = model.with_name("out.gguf"), model.with_name("sharp.jinja")
    run([SHARP, "export", "-o", template])
    new_metadata = [program("gguf-new-metadata"), model, out, "--chat-template-file", template]
    synced_cp = ["sh", "-c", 'cp "$0" "$1" && sync "$1"', model, out]
    (peer,) = race(1, [new_metadata], out.unlink)
    cp, copied = race(runs, [synced_cp, [SHARP, "patch", model, out]], out.unlink)
    (patched,) = race(3 * runs, [in_place(model)], lambda: restore(model))
    table()
    row("`gguf-new-metadata`", peer)
    row("`cp`, then `sync`", cp)
    note = f"{times(peer, copied)} faster than `gguf-new-metadata`; {times(copied, cp)} `cp`'s time"
    row("`patch IN OUT`", copied, note)
    row("`patch --in-place`", patched, f"{times(peer, patched)} faster than `gguf-new-metadata`")

    (dump,) = race(1, [[program("gguf-dump"), model]])
    quick, ours = race(3 * runs, [[program("gguf-inspect"), model], [SHARP, "inspect", model]])
    row("`gguf-dump`", dump)
    row("`gguf-inspect`", quick)
    note = (
        f"{times(dump, ours)} faster than `gguf-dump`; {times(ours, quick)} `gguf-inspect`'s time"
    )
    row("`inspect`", ours, note)


def at_real_size(workspace: Workspace) -> None:
    """Time `patch` on a model as large as those that people run."""
    model = make(workspace.folder / "real.gguf", REAL_BYTES / (1 << 30))
    out = workspace.folder / "out.gguf"
    (copied,) = race(1, [[SHARP, "patch", model, out]], out.unlink)
    (patched,) = race(workspace.runs, [in_place(model)], lambda: restore(model))
    table()
    row("`patch IN OUT`, 14.5 GB", copied)
    row("`patch --in-place`, 14.5 GB", patched, f"{times(copied, patched)} faster")
    model.unlink()


def with_shared_data(workspace: Workspace) -> None:
    """Time `patch IN OUT` on the file systems in which two files can share their data."""
    table()
    for kind, name in (("xfs", "XFS"), ("btrfs", "Btrfs")):
        try:
            _cloning(workspace, kind, f"`patch IN OUT`, {name}")
        except CannotMountError as error:
            cells(f"`patch IN OUT`, {name}", "", "", f"not run: {error}")


def _cloning(workspace: Workspace, kind: str, row_name: str) -> None:
    disk_bytes = 2 * workspace.model.stat().st_size + 1024 * MIB
    with loop_disk(kind, disk_bytes, workspace.folder) as mount:
        source, out = Path(shutil.copy(workspace.model, mount)), mount / "out.gguf"

        def reset() -> None:
            out.unlink(missing_ok=True)
            restore(source)

        command = [SHARP, "patch", source, out]
        bytes_before = used_bytes(mount)
        run(command)
        space = f"{(used_bytes(mount) - bytes_before) / MIB:.2f} MiB of new space"
        reset()
        patched, cloned = race(2 * workspace.runs, [in_place(source), command], reset)
    row(row_name, cloned, f"{times(cloned, patched)} the time in place there; {space}")


def setting_a_key(workspace: Workspace) -> None:
    """Time a `set` that keeps the header's size, and one that adds a key."""
    model = Path(shutil.copy(workspace.model, workspace.folder / "setting.gguf"))
    eos = "tokenizer.ggml.eos_token_id"
    same_size = [SHARP, "set", model, f"{eos}=4", "--in-place"]
    growing = [SHARP, "set", model, "general.author=me", "--in-place", "--split"]
    (peer,) = race(1, [[program("gguf-set-metadata"), model, eos, 2, "--force"]])
    changed, added = race(2 * workspace.runs, [same_size, growing], lambda: restore(model))
    bytes_before = used_bytes(model.parent)
    run(growing)
    space = f"{(used_bytes(model.parent) - bytes_before) / MIB:.1f} MiB of new space"
    table()
    row("`gguf-set-metadata`", peer)
    row("`set --in-place`", changed, f"{times(peer, changed)} faster")
    row("`set --in-place --split`", added, space)
    restore(model)
    model.unlink()


def many_models(workspace: Workspace) -> None:
    """Time whole folders. The files are sparse, since no tensor is read or written."""
    home = workspace.folder / "many"
    quants, installed = home / "quants", home / ".lmstudio" / "models"
    quants.mkdir(parents=True)
    installed.mkdir(parents=True)
    quant = make(quants / "model.gguf", workspace.gib, "--sparse")
    copy_sparse(quant, 8)
    run(["cp", "--sparse=always", quant, installed])
    copy_sparse(installed / quant.name, 50)

    commands = [in_place(quant), [SHARP, "batch", quants, "--in-place"]]
    single, eight = race(workspace.runs, commands, lambda: restore(quants))
    (fifty,) = race(workspace.runs, [[*at_home(home), SHARP, "inspect", "--installed"]])
    table()
    row("`batch --in-place`, 8 quants", eight, f"{times(eight, single)} the time of one")
    row("`inspect --installed`, 50 models", fifty)

    small = _small_models(home / "small")
    inspected, patched = race(1, [[SHARP, "inspect", small], [SHARP, "batch", small, "--in-place"]])
    row(f"`inspect`, {SMALL_MODELS:,} small models", inspected)
    row(f"`batch --in-place`, {SMALL_MODELS:,} small models", patched)
    shutil.rmtree(home)


def _small_models(folder: Path) -> Path:
    """Fill a folder with models whose headers are so small that only their number counts."""
    folder.mkdir()
    first = make(folder / "0.gguf", 0, "--sparse", tokens=512)
    header = first.read_bytes().rstrip(b"\0") + bytes(64)
    for index in range(1, SMALL_MODELS):
        path = folder / f"{index}.gguf"
        path.write_bytes(header)
        os.truncate(path, first.stat().st_size)
    return folder
