"""Every way of writing, with each disk operation going wrong in turn: nothing is lost."""

import errno
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import pytest

from sharp_gguf import SharpError, StorageError, TemplateOptions, batch, inspect, patch, restore
from tests.support.faults import Fault, watching_disk
from tests.support.files import GROWN, lfm, model_folder, small_model, snapshot, split_set
from tests.support.program import COMMAND
from tests.support.stock import stock

MODEL, SHARD = "model.gguf", "set-00001-of-00003.gguf"


def ok(results):
    for result in results:
        if result.error:
            raise result.error


def in_place(target, template=None):
    return lambda: patch(target, in_place=True, template=template)


@dataclass(frozen=True)
class Way:
    act: object
    outputs: tuple = ()
    """Empty for a change in place. For a set, the first is its first shard."""
    prepare: object = lambda: None


SET = tuple(f"out-0000{number}-of-00003.gguf" for number in (1, 2, 3))
WAYS = {
    "copy": Way(lambda: patch(MODEL, "out.gguf", verify=True), ("out.gguf",)),
    "copy, grown": Way(lambda: patch(MODEL, "out.gguf", template=GROWN), ("out.gguf",)),
    "copy over a file": Way(
        lambda: patch(MODEL, "out.gguf", force=True),
        ("out.gguf",),
        lambda: shutil.copy(MODEL, "out.gguf"),
    ),
    "copy of a set": Way(lambda: ok(batch([SHARD], "o")), tuple(f"o/set{n[3:]}" for n in SET)),
    "copy over a set": Way(
        lambda: patch(SHARD, "out.gguf", force=True),
        SET,
        lambda: patch(SHARD, "out.gguf", template=GROWN),
    ),
    "in place": Way(in_place(MODEL)),
    "in place, again": Way(in_place(MODEL, TemplateOptions(terse=False)), (), in_place(MODEL)),
    "in place, grown": Way(in_place(MODEL, GROWN)),
    "in place, a set": Way(in_place(SHARD)),
    "in place, a folder": Way(in_place("folder")),
    "restore": Way(lambda: ok(restore(MODEL)), (), in_place(MODEL)),
    "restore, shrunk": Way(lambda: ok(restore(MODEL)), (), in_place(MODEL, GROWN)),
    "restore, a folder": Way(lambda: ok(restore("folder")), (), in_place("folder")),
}


def fresh(folder):
    for child in folder.iterdir():
        shutil.rmtree(child) if child.is_dir() else child.unlink()
    small_model(folder / MODEL)
    split_set(folder, "set")
    held = {"chat_template": stock()}
    model_folder(folder / "folder", {"tokenizer_config.json": held, "chat_template.json": held})
    return snapshot(folder)


def suffer(way, fault):
    """Run with the fault. Returns whether the run claimed success."""
    if fault.kind != "kill":
        with suppress(SharpError, KeyboardInterrupt), watching_disk(fault):
            way.act()
            return True
        return False
    if not (child := os.fork()):
        try:
            with watching_disk(fault):
                way.act()
        finally:
            os._exit(0)
    if killed := os.waitpid(child, 0)[1]:
        fault.left = -1
    return not killed


def visible(files):
    return {name: data for name, data in files.items() if not name.endswith(("-tmp", "-lock"))}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["error", "short write", "full disk", "Ctrl-C", "kill"])
@pytest.mark.parametrize("name", WAYS)
@pytest.mark.sampled(every=3)
def test_each_operation_in_turn(here, name, kind):
    if kind == "kill" and not hasattr(os, "fork"):
        pytest.skip("this system cannot fork")
    way, original = WAYS[name], fresh(here)
    way.prepare()
    before = snapshot(here)
    way.act()
    after = snapshot(here)

    for count in itertools.count():
        fresh(here)
        way.prepare()
        fault = Fault(kind, count)
        succeeded = suffer(way, fault)
        left = snapshot(here)
        if not fault.struck:
            break
        if succeeded:
            assert visible(left) == after, count
        assert succeeded or kind != "short write"
        if kind == "full disk":
            assert left == visible(left), count

        if way.outputs:
            assert {name: left[name] for name in original} == original
            outputs = [left.get(name) for name in way.outputs]
            for name, data in zip(way.outputs, outputs, strict=True):
                assert data in (None, before.get(name), after[name]), count
            # Without its first shard a set does not load; with it, it is the old one or the new.
            whole = [[files.get(name) for name in way.outputs] for files in (before, after)]
            assert outputs[0] is None or outputs in whole, count
            with suppress(SharpError):  # a finished output already exists
                way.act()
            assert visible(snapshot(here)) == after, count
        else:
            assert not any(one.error for one in inspect(here)), count
            ok(restore(here))
            assert snapshot(here) == original, count
    assert count > 8


@pytest.mark.parametrize("name", ["copy", "in place", "in place, a folder", "restore"])
def test_a_file_that_fails_to_close_is_reported_truly(here, monkeypatch, name):
    real_close = os.close
    for count in itertools.count():
        fresh(here)
        WAYS[name].prepare()
        before, calls = snapshot(here), itertools.count()

        def close(descriptor, calls=calls, count=count):
            real_close(descriptor)
            if next(calls) == count:
                raise OSError(errno.EIO, os.strerror(errno.EIO))

        try:
            with monkeypatch.context() as patcher:
                patcher.setattr(os, "close", close)
                WAYS[name].act()
            break
        except SharpError as error:
            if error.state == "Nothing was changed.":
                assert models_in(snapshot(here)) == models_in(before), count
    assert count >= 2  # Windows closes no folders


def models_in(files):
    return {name: data for name, data in visible(files).items() if "sharp-undo" not in name}


def test_a_full_disk_does_not_cost_a_model_its_undo_record(here):
    held = {"chat_template": stock()}
    folder = model_folder(here / "f", {"tokenizer_config.json": held, "chat_template.json": held})
    patch(folder, in_place=True)
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": stock() + " "}))
    before = snapshot(here)
    with pytest.raises(StorageError), watching_disk(full_at_the_record):
        patch(folder, in_place=True, force=True)
    assert snapshot(here) == before


def full_at_the_record(operation, real, *arguments, **keywords):
    if operation == "write" and b"sharp-gguf undo record" in bytes(arguments[1]):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return real(*arguments, **keywords)


@pytest.mark.parametrize("name", ["copy", "copy of a set", "in place", "in place, grown"])
def test_a_failure_or_ctrl_c_leaves_no_temporary_file(here, name):
    for kind, count in itertools.product(["error", "Ctrl-C"], range(70)):
        fresh(here)
        fault, victims = Fault(kind, count), []

        def spare_clean_up(operation, *arguments, fault=fault, victims=victims, **keywords):
            if fault.left == 0:
                victims.append(operation)
            return fault(operation, *arguments, **keywords)

        with suppress(SharpError, KeyboardInterrupt), watching_disk(spare_clean_up):
            WAYS[name].act()
        if victims != ["unlink"]:  # what cannot be removed, the next run removes
            assert not [name for name in snapshot(here) if name.endswith("-tmp")], (kind, count)


@pytest.mark.parametrize("name", ["copy", "copy, grown", "in place", "in place, grown"])
def test_a_disk_that_writes_other_bytes_is_caught(here, name):
    original = fresh(here)

    def corrupt(operation, real, *arguments, **keywords):
        if operation == "write" and b"sharp-gguf edition" in bytes(arguments[1]):
            arguments = (arguments[0], bytes(arguments[1]).replace(b"<think>", b"<thinc>", 1))
        return real(*arguments, **keywords)

    with pytest.raises(StorageError, match="did not read back"), watching_disk(corrupt):
        WAYS[name].act()
    ok(restore(here))
    assert snapshot(here) == original


def test_verify_catches_damaged_tensor_data(model, monkeypatch):
    monkeypatch.delattr(os, "copy_file_range", raising=False)

    def corrupt(operation, real, *arguments, **keywords):
        result = real(*arguments, **keywords)
        return result.replace(b"weights!", b"weights?") if operation == "read" else result

    with watching_disk(corrupt), pytest.raises(StorageError, match="tensor data"):
        patch(model, "out.gguf", verify=True, template=GROWN)
    assert list(snapshot(model.parent)) == [MODEL]


@pytest.mark.parametrize(
    "arguments", [["out.gguf"], ["--in-place"], ["--in-place", "--no-pad"]], ids=" ".join
)
def test_a_real_process_killed_at_random_moments(here, arguments):
    rng = random.Random(7)
    model = lfm().having(trailer=rng.randbytes(16 << 20)).write(here / MODEL)
    original, out = model.read_bytes(), here / "out.gguf"
    wanted = patch(model, "out.gguf").output.read_bytes()
    for _ in range(8):
        out.unlink(missing_ok=True)
        with subprocess.Popen([*COMMAND, "patch", MODEL, *arguments]) as child:
            while child.poll() is None and len(os.listdir()) == 1:
                time.sleep(0.0005)  # until it takes its lock
            time.sleep(rng.random() ** 3 * 0.05)
            child.kill()
        assert inspect(model)[0].error is None
        assert not out.exists() or out.read_bytes() == wanted
        ok(restore(model))
        patch(model, out, force=True)
        assert snapshot(here) == {MODEL: original, out.name: wanted}


@pytest.mark.skipif(os.name == "nt", reason="a process cannot signal itself on Windows")
@pytest.mark.parametrize("signal", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize(
    "command",
    ["patch a.gguf out.gguf", "patch a.gguf --in-place --no-pad", "batch . --out-dir out"],
)
def test_a_real_signal_during_a_copy_leaves_nothing(here, command, signal):
    for name in "abc":
        small_model(here / f"{name}.gguf")
    original = snapshot(here)
    program = f"""if True:
        import os, signal, threading, time
        from sharp_gguf.cli.app import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        real_write, first = os.write, threading.Lock()

        def write(*arguments):
            if first.acquire(blocking=False):
                os.kill(os.getpid(), signal.{signal})
            time.sleep(0.3)
            return real_write(*arguments)

        os.write = write
        main()
    """
    done = subprocess.run([sys.executable, "-c", program, *command.split()], capture_output=True)
    assert (done.returncode, done.stderr.splitlines()[0]) == (130, b"error: interrupted")
    assert snapshot(here) == original
