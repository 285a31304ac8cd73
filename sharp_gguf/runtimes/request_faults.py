"""The things that a server refuses or drops in a request, whatever the template."""

from enum import Enum, auto
from typing import Literal, NamedTuple

Blame = Literal["template", "server", "client"]
"""The party that must change for a request to work."""

CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
ROUTES = (CHAT, RESPONSES, MESSAGES)
"""The formats of request that we read, each named by the path to which clients send it."""


class FaultKind(Enum):
    """The faults whose wording differs from one request to the next."""

    EMPTY_ARGUMENTS = auto()
    BROKEN_ARGUMENTS = auto()


class RequestFault(NamedTuple):
    """One thing that a server refuses or drops, with who is to blame and what to do."""

    cause: str
    blame: Blame
    advice: str
    refuses: bool = True
    """Whether the server gives an error. If not, it answers without a part of the request."""
    kind: FaultKind | None = None
    """Two faults of one kind count as one in a log, though they name different messages."""
