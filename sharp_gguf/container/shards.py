"""The names of a split set's files: `NAME-00001-of-00003.gguf`."""

import re

_SHARD = re.compile(r"(?s)(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")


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
