"""GGUF files and model folders built byte by byte, with none of the product's code."""

import hashlib
import json
import struct
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from gguf import GGUFReader

from sharp_gguf import TemplateOptions, export
from tests.support.stock import stock, stock_path

KEY = "tokenizer.chat_template"
UINT16, UINT32, INT32, BOOL, STRING, ARRAY = 2, 4, 5, 7, 8, 9
SCALARS = dict(zip([*range(8), 10, 11, 12], "BbHhIif?Qqd", strict=True))
TOKENS = [b"<|startoftext|>", b"<|im_start|>", b"<|im_end|>", b"<|tool_call_start|>"]
TOKENS += [b"<|tool_call_end|>", b"\xff\xfe"]
GROWN = TemplateOptions(terse_prompt="Be brief. " * 300)
"""Asks for a template that fits in no stock template's bytes."""
CASES = Path(__file__).parents[1] / "cases"
CLIENTS = sorted((CASES / "clients").iterdir())


def case(name):
    return json.loads((CASES / f"{name}.json").read_bytes())


@dataclass(frozen=True)
class Gguf:
    """An entry's value is bytes, or a type and a value. An array's value is a type and items."""

    entries: dict
    tensors: tuple = ((0, 8, b"weights!" * 4),)
    """Each one's type, number of elements and data."""
    order: str = "<"
    version: int = 3
    padded_header: bool = True
    trailer: bytes = b""
    repeated: dict = field(default_factory=dict)
    tensor_names: tuple = ()

    def having(self, entries=None, **changes):
        merged = {**self.entries, **(entries or {})}
        kept = {key: value for key, value in merged.items() if value is not None}
        return replace(self, entries=kept, **changes)

    def __bytes__(self):
        entries = [*self.entries.items(), *self.repeated.items()]
        alignment = self.entries.get("general.alignment", (UINT32, 32))[1] or 32
        head = b"GGUF" + self._pack("IQQ", self.version, len(self.tensors), len(entries))
        for key, entry in entries:
            kind, value = (STRING, entry) if isinstance(entry, bytes) else entry
            head += self._value(STRING, key.encode()) + self._pack("I", kind)
            head += self._value(kind, value)
        data = b""
        for index, (kind, elements, content) in enumerate(self.tensors):
            data += bytes(-len(data) % alignment)
            name = self.tensor_names[index] if self.tensor_names else b"t%d" % index
            head += self._value(STRING, name)
            head += self._pack("IQIQ", 1, elements, kind, len(data))
            data += content
        return head + bytes(-len(head) % alignment * self.padded_header) + data + self.trailer

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(self))
        return path

    def _pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def _value(self, kind, value):
        if kind == STRING:
            return self._pack("Q", len(value)) + value
        if kind != ARRAY:
            return self._pack(SCALARS[kind], value)
        kind, items = value
        return self._pack("IQ", kind, len(items)) + b"".join(self._value(kind, i) for i in items)


def nested(depth):
    return (UINT32, [1, 2]) if depth == 1 else (ARRAY, [nested(depth - 1)])


def lfm(template="think", architecture="lfm2moe"):
    """`template` is a vendor's by name, or bytes, or None for no key."""
    return Gguf({}).having(
        {
            "general.architecture": architecture.encode(),
            "general.name": b"Sample",
            "general.file_type": (UINT32, 15),
            "tokenizer.ggml.tokens": (ARRAY, (STRING, TOKENS)),
            KEY: stock(template).encode() if isinstance(template, str) else template,
            "tokenizer.ggml.bos_token_id": (UINT32, 0),
            "tokenizer.ggml.eos_token_id": (UINT32, 2),
            "tokenizer.ggml.add_bos_token": (BOOL, 1),
        }
    )


def small_model(path, template="think", architecture="lfm2moe"):
    return lfm(template, architecture).write(path)


def split_set(folder, stem="model", count=3):
    """As `llama-gguf-split --no-tensor-first-split` makes them."""
    shards = []
    for index in range(count):
        place = {"split.no": (UINT16, index), "split.count": (UINT16, count)}
        place["split.tensors.count"] = (INT32, count - 1)
        shard = Gguf(place) if index else lfm().having(place, tensors=())
        shards.append(shard.write(folder / f"{stem}-{index + 1:05}-of-{count:05}.gguf"))
    return shards


def model_folder(folder, files, config=None):
    """A folder that `AutoTokenizer` loads. `files` are added to it: text, or JSON to merge."""
    words = [token.decode() for token in TOKENS[:-1]]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": i, "content": word, "special": True, **flags} for i, word in enumerate(words)]
    vocabulary = {word: index for index, word in enumerate([*words, "?"])}
    contents = {
        "config.json": config or {"model_type": "lfm2"},
        "tokenizer.json": {
            "added_tokens": added,
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
        },
        "tokenizer_config.json": {"bos_token": words[0], "tokenizer_class": "TokenizersBackend"},
    }
    for name, content in files.items():
        contents[name] = contents.get(name, {}) | content if isinstance(content, dict) else content
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        (folder / name).write_bytes(text.encode())
    return folder


def stored_template(path, key=KEY):
    """As `GGUFReader` finds it, padding included."""
    return bytes(GGUFReader(path).fields[key].parts[-1])


def snapshot(folder):
    """Every file below `folder`, hidden ones too, with its bytes."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@cache
def overlaid(name, **options):
    """A vendor's template under an overlay."""
    return export(template=TemplateOptions(source=stock_path(name), overlay=True, **options)).text


def ollama_model(store, name, gguf, config=None, **layers):
    """As Ollama stores one. `name` is `NAMESPACE/MODEL/TAG`, and each layer is text."""

    def stored(kind, data):
        digest = hashlib.sha256(data).hexdigest()
        (store / "blobs").mkdir(parents=True, exist_ok=True)
        (store / "blobs" / f"sha256-{digest}").write_bytes(data)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}

    listed = [
        stored("model", bytes(gguf)),
        *(stored(kind, text.encode()) for kind, text in layers.items()),
    ]
    manifest = store / "manifests" / "registry.ollama.ai" / name
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(
        json.dumps(
            {"config": stored("config", json.dumps(config or {}).encode()), "layers": listed}
        )
    )
    return manifest
