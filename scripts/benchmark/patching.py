"""`patch`, `batch` and `inspect` on local files."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

from scripts.benchmark.timing import BIN, MIB, SHARP, Command, in_place, make, race, row, run, times
from scripts.loop_disk import loop_disk, used_bytes


def against_peers(model: Path, runs: int) -> None:
    out, template = model.with_name("out.gguf"), model.with_name("sharp.jinja")
    run([SHARP, "export", "-o", template])
    synced_cp = ["sh", "-c", 'cp "$0" "$1" && sync "$1"', model, out]
    new_metadata = [BIN / "gguf-new-metadata", model, out, "--chat-template-file", template]
    (peer,) = race(min(runs, 3), [new_metadata], out.unlink)
    cp, ours = race(runs, [synced_cp, [SHARP, "patch", model, out]], out.unlink)
    row("`gguf-new-metadata`", peer)
    row("`cp`, then `sync`", cp)
    row(
        "`patch IN OUT`",
        ours,
        f"{times(peer, ours)} faster than `gguf-new-metadata`; {times(ours, cp)} `cp`'s time",
    )
    (ours,) = race(3 * runs, [in_place(model)], lambda: run([SHARP, "restore", model]))
    row("`patch --in-place`", ours, f"{times(peer, ours)} faster than `gguf-new-metadata`")

    (dump,) = race(min(runs, 3), [[BIN / "gguf-dump", model]])
    small, ours = race(3 * runs, [[BIN / "gguf-inspect", model], [SHARP, "inspect", model]])
    row("`gguf-dump`", dump)
    row("`gguf-inspect`", small)
    row(
        "`inspect`",
        ours,
        f"{times(dump, ours)} faster than `gguf-dump`; {times(ours, small)} `gguf-inspect`'s time",
    )


def against_one_in_place(model: Path, name: str, command: Command, target: Path, runs: int) -> None:
    ours, other = race(
        3 * runs, [in_place(model), command], lambda: run([SHARP, "restore", model, target])
    )
    row(name, other, f"{times(other, ours)} the time of one in place")


def at_scale(model: Path, gib: float, runs: int) -> None:
    """With sparse files, since a patch in place neither reads nor writes tensor data."""
    large = make(model.with_name("large.gguf"), 10 * gib, "--sparse")
    against_one_in_place(model, f"in place, {10 * gib:g} GiB", in_place(large), large, runs)
    large.unlink()
    quants = model.with_name("quants")
    quants.mkdir()
    for index in range(8):
        make(quants / f"{index}.gguf", gib, "--sparse")
    against_one_in_place(
        model, "`batch --in-place`, 8 quants", [SHARP, "batch", quants, "--in-place"], quants, runs
    )
    shutil.rmtree(quants)


def cloning(model: Path, kind: str, runs: int) -> None:
    wording = model.with_name("long-prompt.txt")
    wording.write_text("Be brief. " * 300)
    with loop_disk(kind, 2 * model.stat().st_size + 1024 * MIB, model.parent) as mount:
        source, out = Path(shutil.copy(model, mount)), mount / "out.gguf"

        def reset() -> None:
            out.unlink(missing_ok=True)
            run([SHARP, "restore", source])

        for slot, extra in (("kept", []), ("grown", ["--terse-prompt", wording])):
            command = [SHARP, "patch", source, out, *extra]
            before = used_bytes(mount)
            run(command)
            space = f"{(used_bytes(mount) - before) / MIB:.2f} MiB of new space"
            reset()
            single, ours = race(3 * runs, [in_place(source), command], reset)
            row(
                f"`patch IN OUT`, {kind}, slot {slot}",
                ours,
                f"{times(ours, single)} the time in place there; {space}",
            )


def against_the_last_release(model: Path, earlier: Path, runs: int) -> None:
    """Start-up, beside an earlier `sharp-gguf` and beside what any Typer program pays."""
    commands: list[Command] = [[sys.executable, "-c", "import typer"]]
    for words in (["inspect", model], ["patch", model, "--in-place"]):
        commands += [[earlier, *words], [SHARP, *words]]
    floor, *timings = race(5 * runs, commands, lambda: run([SHARP, "restore", model]))
    row("`python -c 'import typer'`", floor)
    for name, old, new in zip(
        ("inspect", "patch --in-place"), timings[::2], timings[1::2], strict=True
    ):
        row(
            f"`{name}`, the last release", old, f"importing Typer alone is {times(floor, old)} this"
        )
        row(f"`{name}`, beside it", new, f"{times(new, old)} its time")


def many_models(folder: Path, runs: int) -> None:
    """With headers of a few kilobytes, so that only the number of models counts."""
    small = make(folder / "small.gguf", 0, "--vocabulary", 512, "--sparse")
    header, size_bytes = small.read_bytes().rstrip(b"\0") + bytes(64), small.stat().st_size
    places = [folder / "300", folder / "3000"]
    for place in places:
        place.mkdir()
        for index in range(int(place.name)):
            (path := place / f"{index}.gguf").write_bytes(header)
            os.truncate(path, size_bytes)
    few, many = race(runs, [[SHARP, "inspect", place] for place in places])
    row("`inspect`, 3,000 small models", many, f"{times(many, few)} the time of 300")
    batches: list[Command] = [[SHARP, "batch", place, "--in-place"] for place in places]
    few, many = race(1, batches)
    row("`batch --in-place`, 3,000 small models", many, f"{times(many, few)} the time of 300")
    for place in places:
        shutil.rmtree(place)


def at_real_size(folder: Path) -> None:
    """LFM2.5-24B-A2B's Q4_K_M has 14.5 GB. One run each."""
    model, out = make(folder / "real.gguf", 14.5e9 / (1 << 30)), folder / "out.gguf"
    run([SHARP, "export", "--force", "-o", template := folder / "sharp.jinja"])
    new_metadata = [BIN / "gguf-new-metadata", model, out, "--chat-template-file", template]
    peer, copy = race(1, [new_metadata, [SHARP, "patch", model, out]], out.unlink)
    (ours,) = race(1, [in_place(model)])
    row("`gguf-new-metadata`, 14.5 GB", peer)
    row("`patch IN OUT`, 14.5 GB", copy, f"{times(peer, copy)} faster")
    row("`patch --in-place`, 14.5 GB", ours, f"{times(peer, ours)} faster")
    run([SHARP, "restore", model])
    _setting(model, out)
    model.unlink()


def _setting(model: Path, out: Path) -> None:
    eos, undo = "tokenizer.ggml.eos_token_id", partial(run, [SHARP, "restore", model])
    (peer,) = race(1, [[BIN / "gguf-set-metadata", model, eos, 2, "--force"]])
    patched, ours = race(
        5, [in_place(model), [SHARP, "set", model, f"{eos}=4", "--in-place"]], undo
    )
    row("`gguf-set-metadata`, 14.5 GB", peer)
    row(
        "`set --in-place`, 14.5 GB",
        ours,
        f"{times(peer, ours)} faster; {times(ours, patched)} a patch in place",
    )
    (cp,) = race(1, [["sh", "-c", 'cp "$0" "$1" && sync "$1"', model, out]], out.unlink)
    growing, before = (
        [SHARP, "set", model, "general.author=me", "--in-place", "--split"],
        used_bytes(model.parent),
    )
    run(growing)
    space = f"{(used_bytes(model.parent) - before) / MIB:.1f} MiB of new space"
    undo()
    (ours,) = race(5, [growing], undo)
    row("`cp`, then `sync`, 14.5 GB", cp)
    row("`set --in-place --split`, 14.5 GB", ours, f"{times(cp, ours)} faster; {space}")
