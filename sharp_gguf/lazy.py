"""An attribute that is worked out once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """A property that is worked out on its first use, and then kept.

    Python 3.11's `cached_property` holds a lock, which a forked child may inherit locked.
    """

    def __init__(self, work_out: Callable[[Any], Value]) -> None:
        self._work_out = work_out

    def __get__(self, holder: object, _kind: object = None) -> Value:
        value = vars(holder)[self._work_out.__name__] = self._work_out(holder)
        return value

    if TYPE_CHECKING:  # at run time, a value that is set takes the place of this

        def __set__(self, holder: object, value: Value) -> None: ...
