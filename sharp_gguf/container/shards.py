"""The names of GGUF files: their quants, and a split set's `NAME-00001-of-00003.gguf`."""

import re
from collections.abc import Iterable

_SHARD = re.compile(r"(?s)(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")
# A model that was quantized with an importance matrix may say so, beside its quant.
_NO_MODEL = re.compile(r"(?i)mmproj|(?:^|/)mtp-|^(?!.*(?:q\d|f16|f32|fp4)).*imatrix")
_QUANT = re.compile(r"(?i)(?<![^\W_])(?:UD-)?(?:[IT]?Q\d\w*|B?F16|F32|MXFP4\w*)(?=[.-])")


def stem_of(name: str) -> str:
    """Return a file's name without `.gguf`, and without a shard's numbers."""
    found = _SHARD.fullmatch(name)
    return found["stem"] if found else name.removesuffix(".gguf")


def shard_names(name: str, count: int) -> list[str]:
    """Return the names of a set of `count` shards, given `NAME.gguf` or any shard's name."""
    stem = stem_of(name)
    return [f"{stem}-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1)]


def first_shard_name(name: str) -> str:
    """Return the name by which a shard's set is loaded. A lone file keeps its own."""
    found = _SHARD.fullmatch(name)
    return f"{found['stem']}-00001-of-{found['count']}.gguf" if found else name


def safe_file_name(path: str) -> str:
    """Replace the characters that Windows forbids in a file's name."""
    return re.sub(r'[\\:*?"<>|]', "_", path)


def copy_name(repository: str, path: str) -> str:
    """Return a name for a patched copy of a repository's file or folder, which no other gets."""
    stem = safe_file_name(f"{repository}/{stem_of(path)}".strip("/"))
    suffix = ".gguf" if path.lower().endswith(".gguf") else ""
    return f"{stem.replace('/', '--')}-sharp{suffix}"


def with_quant(paths: Iterable[str], quant: str | None) -> list[str]:
    """Return the GGUF models among `paths` with this quant, as `llama-server -hf` picks them."""
    models = sorted(filter(_is_a_model, paths))
    if not quant:
        return models
    # `F16` is in `BF16` too, so a name that stands alone is tried first.
    tag = re.escape(quant)
    for pattern in (rf"(?<![^\W_]){tag}[.-]", rf"{tag}[.-]"):
        matches = [path for path in models if re.search(pattern, path, re.IGNORECASE)]
        if matches:
            return matches
    return []


def quant_in(path: str) -> str | None:
    """Return the last quant that a path names, such as `Q4_K_M`, or None."""
    quants: list[str] = _QUANT.findall(path)
    return quants[-1] if quants else None


def _is_a_model(path: str) -> bool:
    """Tell by its name whether a file is a lone GGUF model, or the first shard of one."""
    is_gguf = path.lower().endswith(".gguf")
    return is_gguf and first_shard_name(path) == path and not _NO_MODEL.search(path)
