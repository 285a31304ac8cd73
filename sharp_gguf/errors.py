"""The errors that sharp-gguf raises, and the translation of the system's errors into them."""

from collections.abc import Iterator
from contextlib import contextmanager

# Windows' access denied, sharing violation, lock violation and open mapping.
_WINDOWS_IN_USE = {5, 32, 33, 1224}


class SharpError(Exception):
    """The root of our errors, which names a file, a cause, the data's state and what to do."""

    def __init__(self, cause: str, *, path: object = None, advice: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = None if path is None else str(path)
        self.advice = advice
        self.state = ""
        """This says what has become of the user's data, such as that nothing was changed."""
        self.warnings: tuple[str, ...] = ()
        """The run had these warnings before it failed."""

    def __str__(self) -> str:
        headline = self.cause
        if self.path:
            headline = f"{self.path}: {self.cause}"
        return "\n".join(line for line in (headline, self.state, self.advice) if line)


class UsageError(SharpError):
    """Options that are malformed or contradict each other."""


class FormatError(SharpError):
    """A file that is damaged, or is not what it was given as."""


class TooDeepError(FormatError):
    """JSON that is well formed as far as it was read, but is nested beyond our limit."""


class RefusedError(SharpError):
    """A change that could be made, but would lose data or break the model."""


class UnsupportedError(RefusedError):
    """A sound file that the change is not meant for. `batch` skips these."""


class TemplateError(SharpError):
    """A template that does not compile, render or stop."""


class StorageError(SharpError):
    """A disk, a hub or a server that did not do what was asked."""


class DroppedError(StorageError):
    """A connection that failed, or ended early. It is worth another try."""


@contextmanager
def concerning(path: object, state: str = "") -> Iterator[None]:
    """Name `path` and the data's `state` in errors that lack them, the system's included."""
    try:
        with _translating_system_errors(path):
            yield
    except SharpError as error:
        error.path = error.path or str(path)
        error.state = error.state or state
        raise


@contextmanager
def _translating_system_errors(path: object) -> Iterator[None]:
    """Raise a `StorageError` where the system denies us a file or a thread."""
    try:
        yield
    except OSError as error:
        raise _from_system(error, path) from error
    except RuntimeError as error:
        if "can't start new thread" not in str(error):
            raise
        advice = "Lower --jobs, or raise this user's limit on processes."
        raise StorageError("the system allows no more threads", advice=advice) from error


def _from_system(error: OSError, path: object) -> StorageError:
    """Word an `OSError` for the user, with advice where its cause is a common one."""
    if getattr(error, "winerror", None) in _WINDOWS_IN_USE:
        return StorageError(
            "the file is in use by another program, or is write-protected",
            path=path,
            advice="Unload the model (llama-server, LM Studio, Ollama) and try again.",
        )
    cause = error.strerror or str(error)
    if error.filename is not None and str(error.filename) != str(path):
        cause += f" ({error.filename})"
    advice = ""
    if isinstance(error, PermissionError):
        advice = "Check its permissions, and that no program has the model loaded."
    return StorageError(cause, path=path, advice=advice)
