"""What a server has against a request, whatever the template."""

from enum import Enum, auto
from typing import Literal, NamedTuple

Blame = Literal["template", "server", "client"]
CHAT, RESPONSES, MESSAGES = ROUTES = "/v1/chat/completions", "/v1/responses", "/v1/messages"


class FaultKind(Enum):
    """The request_faults whose words differ from one request to the next."""

    EMPTY_ARGUMENTS = auto()
    BROKEN_ARGUMENTS = auto()


class RequestFault(NamedTuple):
    """One thing that a server refuses or drops, with whose fault that is and what to do."""

    cause: str
    blame: Blame
    advice: str
    refuses: bool = True
    """If not, the server answers, and the model never learns of a part of the request."""
    kind: FaultKind | None = None
    """It makes two request_faults count as one, in a log, though they name other messages."""
