"""Broken files are refused by their cause, and nothing is written."""

import os
import random
import re
import struct
from contextlib import suppress

import pytest

from sharp_gguf import FormatError, SharpError, TemplateOptions, UnsupportedError, inspect, patch
from sharp_gguf.container import cursor
from tests.support.engines import sharp
from tests.support.files import ARRAY, KEY, STRING, UINT32, lfm, nested, snapshot

WHOLE = bytes(lfm())


def with_count(offset, count):
    return WHOLE[:offset] + struct.pack("<Q", count) + WHOLE[offset + 8 :]


BROKEN = {
    "is cut off: 20 bytes missing": WHOLE[:-20],
    "cut off or damaged inside its header": WHOLE[:3000],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\n",
    "HTML page": b"\n<!DOCTYPE html><html></html>",
    "safetensors": struct.pack("<Q", 9) + b'{"a": {}}',
    "is empty": b"",
    "not a GGUF file": b"PK\3\4 and so on",
    "version 1;": lfm().having(version=1),
    "version 4;": lfm().having(version=4),
    "duplicate key, `general.name`": lfm().having(repeated={"general.name": b"Again"}),
    "bad alignment, 48": lfm().having({"general.alignment": (UINT32, 48)}),
    "bad alignment, 0": lfm().having({"general.alignment": (UINT32, 0)}),
    "count of 1099511627776 tensors": with_count(8, 1 << 40),
    "count of 1099511627776 entries": with_count(16, 1 << 40),
    "a key .* more than the file can hold": with_count(24, 1 << 62),
    "nested more than 16 deep": lfm().having({"a": (ARRAY, nested(17))}),
    "over the limit of 16.0 MiB": lfm(b"x" * ((16 << 20) + 1)),
    "nested arrays .* over the limit of 65536": lfm().having(
        {"a": (ARRAY, (ARRAY, [(UINT32, [])] * 65537))}
    ),
    "not a string": lfm().having({KEY: (UINT32, 1)}),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_each_cause(tmp_path, cause):
    model = tmp_path / "model.gguf"
    model.write_bytes(bytes(BROKEN[cause]))
    for output in (tmp_path / "out.gguf", None):
        with pytest.raises(FormatError, match=cause) as caught:
            patch(model, output, in_place=output is None)
        assert str(caught.value).startswith(f"{model}: ")
        assert "Nothing was changed." in str(caught.value)
    assert snapshot(tmp_path) == {"model.gguf": bytes(BROKEN[cause])}


def test_the_header_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cursor, "MAX_HEADER_BYTES", 1024)
    (found,) = inspect(lfm().write(tmp_path / "model.gguf"))
    assert "header over the limit" in found.error.cause


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"general.architecture": b"clip"}, "projector"),
        ({"general.type": b"mmproj"}, "projector"),
        ({"general.type": b"adapter"}, "LoRA adapter"),
        ({"general.type": b"imatrix"}, "importance matrix"),
    ],
)
def test_accessories_are_refused_even_with_a_profile(tmp_path, entries, cause):
    model = lfm(None).having(entries).write(tmp_path / "model.gguf")
    with pytest.raises(UnsupportedError, match=cause):
        patch(model, in_place=True, template=TemplateOptions(profile="think"))


TINY = lfm(b"{{ x }}").having({"a": (ARRAY, (ARRAY, [(STRING, [b"b"])]))})


def test_every_truncation_is_refused(tmp_path):
    model, data = tmp_path / "model.gguf", bytes(TINY)
    for length in range(len(data)):
        model.write_bytes(data[:length])
        with pytest.raises(FormatError):
            patch(model, tmp_path / "out.gguf")


def test_every_mutation_is_refused_or_patched_correctly(tmp_path):
    model, out, rng = tmp_path / "model.gguf", tmp_path / "out.gguf", random.Random(6)
    options, patched = TemplateOptions(profile="think"), 0
    for offset, byte in enumerate(bytes(TINY)):
        for other in (byte ^ 1, rng.randrange(256)):
            data = bytearray(bytes(TINY))
            data[offset] = other
            model.write_bytes(data)
            out.unlink(missing_ok=True)
            with suppress(SharpError):
                change = patch(model, out, template=options).plan.changes[0]
                result = out.read_bytes()
                assert sharp().encode() in result
                # With the template entry taken back, it is the input again.
                for splice in change.splices:
                    assert splice.what in (KEY, "entry count")
                    end = splice.offset + len(splice.new)
                    result = result[: splice.offset] + splice.old + result[end:]
                assert result == data
                patched += 1
    assert 300 < patched < 2 * len(bytes(TINY)) - 100


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (struct.pack("<QQ", 40_000_000, 0), "40000000 tensors"),
        (struct.pack("<QQ", 0, 4_000_000), "4000000 entries"),
        (struct.pack("<QQQ1sIIQ", 0, 1, 1, b"a", ARRAY, STRING, 1 << 26), "67108864 strings"),
    ],
)
def test_a_count_past_its_limit_is_refused_before_it_is_read(tmp_path, head, cause):
    model = tmp_path / "model.gguf"
    model.write_bytes(WHOLE[:8] + head)
    os.truncate(model, 1000 << 20)
    assert re.search(f"{cause} .* over the limit", inspect(model)[0].error.cause)
