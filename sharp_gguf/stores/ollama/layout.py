"""`ollama://NAME[:TAG]`: a model in Ollama's store, read from its manifest with no server."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sharp_gguf.decoding import parse_json
from sharp_gguf.errors import FormatError, StorageError, UnsupportedError, UsageError, concerning
from sharp_gguf.lazy import lazy
from sharp_gguf.models.locations import Readable, Remote, read_small
from sharp_gguf.phrases import shell_word
from sharp_gguf.runtimes import ollama

_DEFAULT_HOST = "registry.ollama.ai"
_DEFAULT_NAMESPACE = "library"
_HOST_IN_V2 = "ollama.com"
COPY_ENDING = "-sharp"
_MOST_NAMES_SHOWN = 20
_PART = r"\w[\w.-]*"
_ADDRESS = re.compile(
    rf"ollama://(?:(?:({_PART}(?::\d+)?)/)?({_PART})/)?({_PART})(?::({_PART}))?", re.ASCII
)
_DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")
_RUNNERS = ("llamacpp", "ggml")
"""The runners that load a GGUF, in the order in which Ollama prefers them."""
_HIDDEN_TAG = re.compile(rf"({'|'.join(_RUNNERS)})/[0-9a-f]{{64}}")
"""Ollama keeps each conversion under such a name, which is no model of the user's."""


def model_folders() -> list[Path]:
    """Return the folders in which Ollama may keep its models."""
    usual = Path.home() / ".ollama" / "models"
    moved = os.environ.get("OLLAMA_MODELS")
    if moved:
        return [Path(moved).expanduser(), usual]
    service = [Path("/usr/share/ollama/.ollama/models")] if sys.platform == "linux" else []
    return [usual, *service]


def parse(address: str) -> "OllamaModel":
    """Read an `ollama://` address, and fill in Ollama's default host, namespace and tag."""
    match = _ADDRESS.fullmatch(address)
    if not match:
        raise UsageError("is not of the form ollama://NAME[:TAG]", path=address)
    host, namespace, model, tag = match.groups()
    if host in (None, _HOST_IN_V2):
        host = _DEFAULT_HOST
    return OllamaModel(host, namespace or _DEFAULT_NAMESPACE, model, tag or "latest")


def manifests_in(store: Path) -> tuple[dict["OllamaModel", Path], list[OSError]]:
    """Return each model's manifest, and why any folder cannot be listed. The newer layout wins."""
    paths = [store / "manifests", store / "manifests-v2"]
    unreadable = []
    for _ in ("host", "namespace", "model", "tag"):
        folders, paths = paths, []
        for folder in folders:
            try:
                paths += [folder / name for name in sorted(os.listdir(folder)) if name[0] != "."]
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                unreadable.append(error)
    manifests = {}
    for path in filter(os.path.exists, paths):
        host_folder, namespace, model, tag = path.parts[-4:]
        if _HIDDEN_TAG.fullmatch(f"{model}/{tag}"):
            continue
        host = host_folder.replace("%3A", ":")
        if host == _HOST_IN_V2:
            host = _DEFAULT_HOST
        manifests[OllamaModel(host, namespace, model, tag)] = path
    return manifests, unreadable


def _blob_in(store: Path, digest: object) -> Path | None:
    """Return the file that a manifest's digest names, or None if the store lacks it."""
    match = _DIGEST.fullmatch(str(digest))
    if not match:
        return None
    blob = store / "blobs" / f"sha256-{match[1]}"
    return blob if blob.is_file() else None


def _runners_manifest(store: Path, entries: list[Any]) -> Any:
    """Pick the manifest that Ollama runs, for a model that has one for each runner."""
    digests = {
        entry["runner"]: entry.get("digest")
        for entry in entries
        if isinstance(entry, dict) and entry.get("runner") in _RUNNERS
    }
    for runner in _RUNNERS:
        blob = _blob_in(store, digests.get(runner))
        if blob:
            return parse_json(read_small(blob))
    return {"layers": []}


class _Manifest(NamedTuple):
    """The list of a model's files, with the store in which they lie."""

    store: Path
    config: Any
    layers: list[dict[str, Any]]


@dataclass(frozen=True)
class OllamaModel(Remote):
    """A name in Ollama, which reads as the GGUF that its manifest leads to."""

    host: str
    namespace: str
    model: str
    tag: str

    @property
    def listed_as(self) -> str:
        """Its name as `ollama list` shows it, without the default host and namespace."""
        name = f"{self.model}:{self.tag}"
        if self.host != _DEFAULT_HOST:
            return f"{self.host}/{self.namespace}/{name}"
        if self.namespace != _DEFAULT_NAMESPACE:
            return f"{self.namespace}/{name}"
        return name

    @property
    def name(self) -> str:
        """A file name for a copy, made of its name and its tag."""
        return f"{self.model}-{self.tag}.gguf"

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
        if not models:
            raise UnsupportedError("has no GGUF: it runs in the cloud, or on MLX", path=self)
        if len(models) > 1:
            raise UnsupportedError("is split into several files", path=self)
        return models[0]

    def copy_at(self) -> "OllamaModel":
        """Return the name of its mended copy, which is on the default host."""
        return replace(self, host=_DEFAULT_HOST, model=f"{self.model}{COPY_ENDING}")

    def copied_from(self) -> "OllamaModel | None":
        """Return the name of which this would be the mended copy, going by its ending alone."""
        if not self.model.endswith(COPY_ENDING):
            return None
        return replace(self, model=self.model.removesuffix(COPY_ENDING))

    def parts_that_may_be_refused(self) -> list[str]:
        """Name what it has, with which some versions of Ollama refuse to create a model."""
        parts = {
            "an adapter": self.layers("adapter"),
            "`typical_p`": "typical_p" in (self.stored("params") or ()),
        }
        return [part for part, is_there in parts.items() if is_there]

    def exists(self) -> bool:
        """Tell whether any of Ollama's folders has a manifest of exactly this name."""
        return any(self in manifests_in(store)[0] for store in model_folders())

    def obstacles(self, architecture: str | None, template: str) -> tuple[str, ...]:
        """Say why Ollama would not use this embedded template, if it would not."""
        reason = ollama.why_unused(architecture, self.own_parts(template))
        return (f"Ollama would not use the embedded template: {reason}",) if reason else ()

    def own_parts(self, embedded: str | None = None) -> list[ollama.OwnPart]:
        """Name its renderer, parser and Go template, which Ollama uses before an embedded one.

        A Go template does not count if Ollama would prefer the template `embedded` to it.
        """
        config_file = self._blob(self._manifest.config)
        config = parse_json(read_small(config_file)) if config_file else {}
        if not isinstance(config, dict):
            config = {}
        parts: list[ollama.OwnPart] = []
        if config.get("renderer"):
            parts.append("renderer")
        if config.get("parser"):
            parts.append("parser")
        for go_template in self.texts("template"):
            if embedded is None or not ollama.prefers_embedded(go_template, embedded):
                return [*parts, "Go template"]
        return parts

    def layers(self, kind: str) -> list[Path]:
        """Return its files of one kind: `model`, `projector`, `system`, `params` and so on."""
        files = []
        for layer in self._manifest.layers:
            if layer.get("mediaType") != f"application/vnd.ollama.image.{kind}":
                continue
            file = self._blob(layer)
            if file is None:
                cause = "a file that its manifest names is missing"
                raise FormatError(cause, path=self, advice=self._pull_again)
            files.append(file)
        return files

    def texts(self, kind: str) -> list[str]:
        """Return the text in each of its files of one kind."""
        return [read_small(path).decode(errors="replace") for path in self.layers(kind)]

    def stored(self, kind: str) -> Any:
        """Return the JSON in its `params` or its `messages`, or None."""
        return next((parse_json(read_small(path)) for path in self.layers(kind)), None)

    def _blob(self, layer: Any) -> Path | None:
        """Return the file that an entry of its manifest names, or None if that is missing."""
        if not isinstance(layer, dict):
            return None
        return _blob_in(self._manifest.store, layer.get("digest"))

    @property
    def _pull_again(self) -> str:
        return f"Get it again: ollama pull {shell_word(self.listed_as)}"

    @lazy
    def _manifest(self) -> _Manifest:
        """Read its manifest once. A missing or a damaged one is an error."""
        store, path = self._find()
        with concerning(self), suppress(FormatError):
            manifest = parse_json(read_small(path))
            if isinstance(manifest, dict) and isinstance(manifest.get("manifests"), list):
                manifest = _runners_manifest(store, manifest["manifests"])
            if isinstance(manifest, dict) and "layers" in manifest:
                layers = manifest["layers"] or []
                if isinstance(layers, list) and all(isinstance(layer, dict) for layer in layers):
                    return _Manifest(store, manifest.get("config"), layers)
        raise FormatError(f"its manifest is damaged ({path})", path=self, advice=self._pull_again)

    def _find(self) -> tuple[Path, Path]:
        """Return its store and its manifest's path. Another letter case counts, as in Ollama."""
        installed: dict[OllamaModel, tuple[Path, Path]] = {}
        unreadable: list[OSError] = []
        for store in model_folders():
            manifests, errors = manifests_in(store)
            unreadable += errors
            for name, path in manifests.items():
                installed.setdefault(name, (store, path))
        for name in (self, *installed):  # so that its own spelling wins
            if name in installed and self.has_the_name_of(name):
                return installed[name]
        if unreadable:
            error = unreadable[0]
            cause = f"Ollama's store cannot be read: {error.strerror} ({error.filename})"
            advice = "Check its permissions. The Linux service's belongs to the group `ollama`."
            raise StorageError(cause, path=self, advice=advice)
        advice = (
            f"Looked in: {', '.join(map(str, model_folders()))}. OLLAMA_MODELS names another store."
        )
        if installed:
            alike = [name for name in installed if self.model.lower() in name.model.lower()]
            shown = (alike or list(installed))[:_MOST_NAMES_SHOWN]
            advice = f"It has: {', '.join(map(str, shown))}"
        raise StorageError("Ollama has no model of that name", path=self, advice=advice)

    def has_the_name_of(self, other: "OllamaModel") -> bool:
        """Compare names as Ollama does, in any letter case."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return all(part.lower() == other_part.lower() for part, other_part in pairs)
