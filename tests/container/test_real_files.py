"""Files that users really have are patched with every other byte kept, and restored exactly."""

import random

import gguf
import pytest
from gguf import GGUFReader, GGUFWriter

from sharp_gguf import TemplateOptions, patch, read_template, restore
from sharp_gguf.container.header import scan
from sharp_gguf.jinja.padding import unpad
from tests.support.engines import sharp
from tests.support.files import (
    ARRAY,
    GROWN,
    KEY,
    SCALARS,
    STRING,
    UINT32,
    Gguf,
    lfm,
    nested,
    snapshot,
)

FILES = {
    "plain": lfm(),
    "version 2": lfm().having(version=2),
    "big-endian": lfm().having(order=">"),
    "big-endian, no template": lfm(None).having(order=">"),
    "alignment 1": lfm().having({"general.alignment": (UINT32, 1)}),
    "alignment 65536": lfm().having({"general.alignment": (UINT32, 65536)}),
    "a fork's tensor type": lfm().having(tensors=((139, 256, b"q" * 70), (0, 1, b"four"))),
    "empty arrays": lfm().having({"a": (ARRAY, (STRING, [])), "b": (ARRAY, (UINT32, []))}),
    "arrays 16 deep": lfm().having({"a": (ARRAY, nested(16))}),
    "long tokens": lfm().having({"a": (ARRAY, (STRING, [b"\xff" * n for n in range(1600)]))}),
    "a long string": lfm().having({"a": b"x" * 3_000_000}),
    "no tensors": lfm().having(tensors=()),
    "no tensors, no padding": lfm().having(tensors=(), padded_header=False),
    "bytes after the last tensor": lfm().having(trailer=b"signature"),
    "no template": lfm(None),
    "an empty template": lfm(b""),
    "a template that is not UTF-8": lfm(b"caf\xe9 " * 2000),
    "named templates": lfm().having({f"{KEY}.tool_use": b"old", f"{KEY}.rag": b"kept"}),
}


def header_of(path):
    with path.open("rb") as file:
        return scan(file, path.stat().st_size)


def assert_only_the_template_differs(original, path):
    """The file must equal one that was built with the new template from the start."""
    header = header_of(path)
    keys = [KEY, *original.entries.keys() & {f"{KEY}.tool_use"}]
    assert len({unpad(header.string(key)) for key in keys}) == 1
    assert path.read_bytes() == bytes(original.having({key: header.string(key) for key in keys}))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("prompt", "pad"), [(None, True), (GROWN.terse_prompt, True), (None, False)]
)
def test_copy_in_place_and_restore(tmp_path, name, prompt, pad):
    original, out = FILES[name], tmp_path / "out.gguf"
    model = original.write(tmp_path / "in" / "model.gguf")
    options = {"template": TemplateOptions(profile="think", terse_prompt=prompt), "pad": pad}

    patch(model, out, verify=True, **options)
    assert read_template(out).decode() == sharp(prompt=prompt)
    assert_only_the_template_differs(original, out)
    if pad and name != "no tensors, no padding":
        assert (out.stat().st_size - model.stat().st_size) % 4096 == 0

    patch(model, in_place=True, **options)
    assert model.read_bytes() == out.read_bytes()
    restore(model)
    assert snapshot(model.parent) == {"model.gguf": bytes(original)}


def random_value(rng, kind, depth=0):
    if kind == STRING:
        return rng.randbytes(rng.choice([0, 3, 79, 80, 300]))
    if kind != ARRAY:
        return rng.randrange(2)
    kind = rng.choice([*SCALARS, STRING, STRING, *[ARRAY] * (depth < 2)])
    count = rng.choice([1, 127, 128, 300] if kind == STRING and not depth else [1, 3])
    return kind, [random_value(rng, kind, depth + 1) for _ in range(count)]


def random_file(rng):
    entries = list(lfm(rng.randbytes(rng.randrange(9000))).entries.items())
    for index, kind in enumerate(rng.choices([*SCALARS, STRING, *[ARRAY] * 6], k=6)):
        entries.append((f"key.{index}", (kind, random_value(rng, kind))))
    entries.append(("general.alignment", (UINT32, 2 ** rng.randrange(2, 15))))
    rng.shuffle(entries)
    sizes = [rng.randint(1, 50) for _ in range(rng.randint(1, 3))]
    tensors = tuple((26, size, rng.randbytes(4 * size)) for size in sizes)
    return Gguf(dict(entries), tensors, rng.choice("<>"), rng.choice([2, 3]))


@pytest.mark.parametrize("seed", range(60))
def test_generated_headers_and_templates(tmp_path, seed):
    rng = random.Random(seed)
    original, out = random_file(rng), tmp_path / "out.gguf"
    model = original.write(tmp_path / "model.gguf")
    options = TemplateOptions(profile="think", terse_prompt="é" * rng.randint(1, 3000))
    patch(model, out, template=options, pad=rng.random() < 0.5)
    assert_only_the_template_differs(original, out)

    for path in (model, out):
        ours, theirs = header_of(path), GGUFReader(path)
        offsets = {key: one.offset for key, one in theirs.fields.items() if key[:5] != "GGUF."}
        assert {key: entry.offset for key, entry in ours.entries.items()} == offsets
        assert ours.string(KEY) == bytes(theirs.fields[KEY].parts[-1])
        assert ours.data_offset == theirs.data_offset
        data = [tensor.data.tobytes() for tensor in theirs.tensors]
        assert data == [content for _, _, content in original.tensors]


def test_restore_gives_back_a_gap_that_was_not_zero(tmp_path):
    model = lfm().write(tmp_path / "model.gguf")
    header, data = header_of(model), bytearray(model.read_bytes())
    assert header.data_offset > header.end_offset
    data[header.end_offset] = 0xAA
    model.write_bytes(data)
    patch(model, in_place=True, pad=False)
    restore(model)
    assert model.read_bytes() == data


class PublicOnly:
    """Stands for `GGUFWriter`: it passes on calls of public methods, and swaps one word."""

    def __init__(self, *arguments, **keywords):
        object.__setattr__(self, "writer", GGUFWriter(*arguments, **keywords))

    def __setattr__(self, name, value):
        pytest.fail(f"the writer's `{name}` was set")

    def __getattr__(self, name):
        method = getattr(self.writer, name)
        assert callable(method)
        assert not name.startswith("_")

        def swap(one):
            return one.replace(b"filler", b"WRITER") if isinstance(one, bytes) else one

        return lambda *arguments: method(*map(swap, arguments))


@pytest.mark.parametrize("name", ["plain", "big-endian", "no template", "named templates"])
@pytest.mark.parametrize("pad", [True, False])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_new_files_templates_come_from_ggufs_writer(tmp_path, monkeypatch, name, pad, in_place):
    monkeypatch.setattr(gguf, "GGUFWriter", PublicOnly)
    model, output = FILES[name].write(tmp_path / "m"), None if in_place else tmp_path / "o"
    (change,) = patch(model, output, in_place=in_place, pad=pad, dry_run=True).plan.changes
    through_writer = {b"WRITER" in one.new for one in change.splices if one.what.startswith(KEY)}
    assert through_writer == {change.action == "write"}
