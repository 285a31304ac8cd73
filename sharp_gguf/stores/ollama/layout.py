"""`ollama://NAME[:TAG]`: a model in Ollama's store, read from its manifest with no server."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sharp_gguf.decoding import parse_json
from sharp_gguf.errors import FormatError, StorageError, UnsupportedError, UsageError, concerning
from sharp_gguf.lazy import lazy
from sharp_gguf.models.locations import Readable, Remote, read_small
from sharp_gguf.phrases import shell_word
from sharp_gguf.runtimes import ollama

_DEFAULTS = ("registry.ollama.ai", "library")
_HOST_IN_V2 = "ollama.com"
COPY_ENDING = "-sharp"
_PART = r"\w[\w.-]*"
_ADDRESS = re.compile(
    rf"ollama://(?:(?:({_PART}(?::\d+)?)/)?({_PART})/)?({_PART})(?::({_PART}))?", re.ASCII
)
_DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")
_RUNNERS = ("llamacpp", "ggml")
"""Those that load a GGUF, in the order in which Ollama prefers them."""
_HIDDEN_TAG = re.compile(rf"({'|'.join(_RUNNERS)})/[0-9a-f]{{64}}")
"""Ollama keeps each conversion under such a name, which is no model of the user's."""


def stores() -> list[Path]:
    """Return the folders in which Ollama may keep its models."""
    usual = Path.home() / ".ollama" / "models"
    if given := os.environ.get("OLLAMA_MODELS"):
        return [Path(given).expanduser(), usual]
    service = [Path("/usr/share/ollama/.ollama/models")] if sys.platform == "linux" else []
    return [usual, *service]


def parse(address: str) -> "OllamaModel":
    """Read an `ollama://` address, and fill in Ollama's default host, namespace and tag."""
    if not (found := _ADDRESS.fullmatch(address)):
        raise UsageError("is not of the form ollama://NAME[:TAG]", path=address)
    host, namespace, model, tag = found.groups()
    host = None if host == _HOST_IN_V2 else host
    return OllamaModel((host or _DEFAULTS[0], namespace or _DEFAULTS[1], model, tag or "latest"))


def manifests_in(store: Path) -> tuple[dict["OllamaModel", Path], list[OSError]]:
    """Return each model's manifest, and why any folder cannot be listed. The newer layout wins."""
    level, unreadable = [store / "manifests", store / "manifests-v2"], []
    for _ in ("host", "namespace", "model", "tag"):
        folders, level = level, []
        for folder in folders:
            try:
                level += [folder / name for name in sorted(os.listdir(folder)) if name[0] != "."]
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                unreadable.append(error)
    found = {}
    for path in filter(os.path.exists, level):
        if _HIDDEN_TAG.fullmatch(f"{path.parent.name}/{path.name}"):
            continue
        host = path.parts[-4].replace("%3A", ":")
        found[OllamaModel((_DEFAULTS[0] if host == _HOST_IN_V2 else host, *path.parts[-3:]))] = path
    return found, unreadable


def _is_a_runners(kind: Any) -> bool:
    return isinstance(kind, dict) and kind.get("runner") in _RUNNERS


@dataclass(frozen=True)
class OllamaModel(Remote):
    """A name in Ollama, which reads as the GGUF that its manifest leads to."""

    parts: tuple[str, ...]
    """Its host, namespace, name and tag."""

    @property
    def listed_as(self) -> str:
        """As `ollama list` shows it."""
        *owner, model, tag = self.parts
        shown = owner
        if owner[0] == _DEFAULTS[0]:
            shown = [] if owner[1] == _DEFAULTS[1] else owner[1:]
        return f"{'/'.join([*shown, model])}:{tag}"

    @property
    def name(self) -> str:
        """A file name for a copy, made of its name and its tag."""
        return f"{self.parts[2]}-{self.parts[3]}.gguf"

    def __str__(self) -> str:
        return f"ollama://{self.listed_as}"

    def is_file(self) -> bool:
        """Confirm that it has one GGUF. If not, the error says why."""
        return bool(self.on_disk())

    def open(self, mode: Literal["rb"], /) -> Readable:
        """Open the blob that holds its GGUF."""
        return self.on_disk().open(mode)

    def on_disk(self) -> Path:
        """Return the blob that holds its GGUF, and refuse a model with none or several."""
        models = self.layers("model")
        if len(models) != 1:
            cause = (
                "is split into several files"
                if models
                else "has no GGUF: it runs in the cloud, or on MLX"
            )
            raise UnsupportedError(cause, path=self)
        return models[0]

    def copy_at(self) -> "OllamaModel":
        """Return the name of its mended copy, which is on the default host."""
        *owner, model, tag = self.parts
        owner = [_DEFAULTS[0], owner[1]]
        return OllamaModel((*owner, f"{model}{COPY_ENDING}", tag))

    def copied_from(self) -> "OllamaModel | None":
        """Return the name of which this would be the mended copy, going by its ending alone."""
        *owner, model, tag = self.parts
        is_a_copy = model.endswith(COPY_ENDING)
        return OllamaModel((*owner, model.removesuffix(COPY_ENDING), tag)) if is_a_copy else None

    def doubtful_parts(self) -> list[str]:
        """Name what it has, with which some versions of Ollama refuse to create a model."""
        parts = {
            "an adapter": self.layers("adapter"),
            "`typical_p`": "typical_p" in (self.stored("params") or ()),
        }
        return [part for part, is_there in parts.items() if is_there]

    def exists(self) -> bool:
        """Tell whether any of Ollama's folders has a manifest of exactly this name."""
        return any(self in manifests_in(store)[0] for store in stores())

    def obstacles(self, architecture: str | None, template: str) -> tuple[str, ...]:
        """Say why Ollama would not use this embedded template, if it would not."""
        reason = ollama.why_unused(architecture, self.own_parts(template))
        return (f"Ollama would not use the embedded template: {reason}",) if reason else ()

    def own_parts(self, embedded: str | None = None) -> list[ollama.OwnPart]:
        """Return what it has that takes the place of the embedded template, or of any.

        A Go template that Ollama would pass over for `embedded` does not count.
        """
        config = self._blob(self._manifest[1].get("config"), optional=True)
        settings = parse_json(read_small(config)) if config else {}
        named = settings if isinstance(settings, dict) else {}
        kinds: tuple[ollama.OwnPart, ...] = ("renderer", "parser", "Go template")
        in_go = [
            text
            for text in self.texts("template")
            if embedded is None or not ollama.prefers_embedded(text, embedded)
        ]
        held = (named.get("renderer"), named.get("parser"), in_go)
        return [kind for kind, found in zip(kinds, held, strict=True) if found]

    def layers(self, kind: str) -> list[Path]:
        """Return its files of one kind: `model`, `projector`, `system`, `params` and so on."""
        listed = self._manifest[1]["layers"]
        found = (
            layer
            for layer in listed
            if layer.get("mediaType") == f"application/vnd.ollama.image.{kind}"
        )
        return list(filter(None, map(self._blob, found)))

    def texts(self, kind: str) -> list[str]:
        """Return the text in each of its files of one kind."""
        return [read_small(path).decode(errors="replace") for path in self.layers(kind)]

    def stored(self, kind: str) -> Any:
        """Return the JSON in its `params` or its `messages`, or None."""
        return next((parse_json(read_small(path)) for path in self.layers(kind)), None)

    def _blob(self, layer: Any, optional: bool = False) -> Path | None:
        digest = _DIGEST.fullmatch(str(layer.get("digest"))) if isinstance(layer, dict) else None
        blob = digest and self._manifest[0] / "blobs" / f"sha256-{digest[1]}"
        if blob and blob.is_file():
            return blob
        if optional:
            return None
        raise FormatError(
            "a file that its manifest names is missing", path=self, advice=self._pull_again
        )

    @property
    def _pull_again(self) -> str:
        return f"Get it again: ollama pull {shell_word(self.listed_as)}"

    @lazy
    def _manifest(self) -> tuple[Path, dict[str, Any]]:
        """Its store, and its manifest."""
        store, path = self._find()
        with concerning(self), suppress(FormatError):
            manifest = parse_json(read_small(path))
            match manifest:
                case {"manifests": list(kinds)}:  # one for each runner
                    manifest = self._for_llama_cpp(store, kinds)
            layers = (
                manifest.get("layers") or []
                if isinstance(manifest, dict) and "layers" in manifest
                else None
            )
            if isinstance(layers, list) and all(isinstance(layer, dict) for layer in layers):
                return store, {**manifest, "layers": layers}
        raise FormatError(f"its manifest is damaged ({path})", path=self, advice=self._pull_again)

    def _for_llama_cpp(self, store: Path, kinds: list[Any]) -> Any:
        """Return the manifest that Ollama runs. A converted model lists its old file first."""
        digests = {kind.get("runner"): kind.get("digest") for kind in kinds if _is_a_runners(kind)}
        for runner in _RUNNERS:
            digest = _DIGEST.fullmatch(str(digests.get(runner)))
            blob = digest and store / "blobs" / f"sha256-{digest[1]}"
            if blob and blob.is_file():
                return parse_json(read_small(blob))
        return {"layers": []}

    def _find(self) -> tuple[Path, Path]:
        """Ollama ignores the case of a name."""
        listed = {store: manifests_in(store) for store in stores()}
        held = [
            (name, store, paths[name]) for store, (paths, _) in listed.items() for name in paths
        ]
        for name, store, path in sorted(held, key=lambda found: found[0] != self):
            if self.is_named(name.parts):
                return store, path
        for _, unreadable in listed.values():
            for error in unreadable:
                cause = f"Ollama's store cannot be read: {error.strerror} ({error.filename})"
                advice = "Check its permissions. The Linux service's belongs to the group `ollama`."
                raise StorageError(cause, path=self, advice=advice)
        names = [name for name, _, _ in held]
        alike = [name for name in names if self.parts[2].lower() in name.parts[2].lower()]
        advice = f"Looked in: {', '.join(map(str, stores()))}. OLLAMA_MODELS names another store."
        if alike or names:
            advice = f"It has: {', '.join(str(model) for model in (alike or names)[:20])}"
        raise StorageError("Ollama has no model of that name", path=self, advice=advice)

    def is_named(self, parts: tuple[str, ...]) -> bool:
        """Compare names as Ollama does, in any letter case."""
        return [part.lower() for part in parts] == [part.lower() for part in self.parts]
