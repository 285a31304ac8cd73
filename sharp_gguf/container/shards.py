"""The names of GGUF files: their quants, and a split set's `NAME-00001-of-00003.gguf`."""

import re
from collections.abc import Iterable

_SHARD = re.compile(r"(?s)(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")
# A model that was quantized with an importance matrix may say so, beside its quant.
_NO_MODEL = re.compile(r"(?i)mmproj|(?:^|/)mtp-|^(?!.*(?:q\d|f16|f32|fp4)).*imatrix")
_QUANT = re.compile(r"(?i)(?<![^\W_])(?:UD-)?(?:[IT]?Q\d\w*|B?F16|F32|MXFP4\w*)(?=[.-])")


def stem_of(name: str) -> str:
    found = _SHARD.fullmatch(name)
    return found["stem"] if found else name.removesuffix(".gguf")


def shard_names(name: str, count: int) -> list[str]:
    """The names of a set of `count` shards, from `NAME.gguf` or from any shard's name."""
    stem = stem_of(name)
    return [f"{stem}-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1)]


def first_shard_name(name: str) -> str:
    """The name that stands for the whole set; a lone file's own."""
    found = _SHARD.fullmatch(name)
    return f"{found['stem']}-00001-of-{found['count']}.gguf" if found else name


def nameable(path: str) -> str:
    """Without the characters that Windows forbids in a name."""
    return re.sub(r'[\\:*?"<>|]', "_", path)


def copy_name(repository: str, path: str) -> str:
    """For a patched copy of a repository's file or folder. No two get the same name."""
    stem = nameable(f"{repository}/{stem_of(path)}".strip("/"))
    return f"{stem.replace('/', '--')}-sharp{'.gguf' if path.lower().endswith('.gguf') else ''}"


def with_quant(paths: Iterable[str], quant: str | None) -> list[str]:
    """The GGUF models among `paths` with this quant, as `llama-server -hf` picks them."""
    models = sorted(
        path
        for path in paths
        if path.lower().endswith(".gguf")
        and first_shard_name(path) == path
        and not _NO_MODEL.search(path)
    )
    # `F16` is in `BF16` too, so a name that stands alone is tried first.
    tag = re.escape(quant or "")
    for pattern in (rf"(?<![^\W_]){tag}[.-]", rf"{tag}[.-]") if quant else ():
        if matches := [path for path in models if re.search(pattern, path, re.IGNORECASE)]:
            return matches
    return [] if quant else models


def quant_in(path: str) -> str | None:
    return next(reversed(_QUANT.findall(path)), None)
