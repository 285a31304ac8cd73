"""What a server has against a request, whatever the template."""

from typing import Literal, NamedTuple

Blame = Literal["template", "server", "client"]
CHAT, RESPONSES, MESSAGES = ROUTES = "/v1/chat/completions", "/v1/responses", "/v1/messages"


class Objection(NamedTuple):
    problem: str
    blame: Blame
    advice: str
    refuses: bool = True
    """If not, the server answers, and the model never learns of a part of the request."""
