"""A running `llama-server`: which model it has loaded, and whether it has that model's template."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from sharp_gguf.checks import servers
from sharp_gguf.checks.findings import CheckReport, Finding, ServerState
from sharp_gguf.checks.rule import FamilyRules
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.errors import SharpError, StorageError
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.known import identify, identity_of
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.models.base import DEFAULT, Model, Target
from sharp_gguf.models.template_file import ServerTemplate
from sharp_gguf.planning.earlier import with_template_file
from sharp_gguf.servers.endpoint import RejectedError
from sharp_gguf.servers.llama_server import LlamaServer
from sharp_gguf.stores.discovery import FoundModel
from sharp_gguf.stores.known import store_of
from sharp_gguf.stores.opening import open_target
from sharp_gguf.stores.selecting import find_served

_TIMEOUT_SECONDS = 30
_TOKENS = ("bos_token", "eos_token")


class LoadedModel(NamedTuple):
    """The model on this machine that a server was started with, as it is on the disk now."""

    model: Target
    address: str


def served_model(url: str, api_key: str | None, model: str | None) -> str:
    """Return the address of the model that the `llama-server` at `url` has loaded."""
    server = LlamaServer(url, api_key, _TIMEOUT_SECONDS, model)
    found = _model_of(server)
    if found:
        return found.address
    cause = "the server's model is not to be found on this machine"
    advice = (
        "Name its file. If the server was started with a relative path, run this in its folder."
    )
    raise StorageError(cause, path=server.url, advice=advice)


def _model_of(server: LlamaServer) -> FoundModel | None:
    """Return the model that the server has loaded, if it is on this machine."""
    return next(filter(None, map(find_served, server.model_names())), None)


class RunningServer:
    """The server that `check --server` names."""

    def __init__(self, url: str, api_key: str | None, seconds: float, model: str | None) -> None:
        self._url, self._api_key, self._seconds, self._model = url, api_key, seconds, model
        self._client()  # which refuses a bad address before any work is done

    def _client(self) -> LlamaServer:
        """Return a new client. Each remembers which of a router's models it has chosen."""
        return LlamaServer(self._url, self._api_key, self._seconds, self._model)

    def reported(self) -> Target:
        """Return the template and the special tokens that the server says it has."""
        client = self._client()
        props = client.props("")
        tokens = {key: str(props.get(key) or "") for key in _TOKENS}
        return ServerTemplate(client.url, props["chat_template"], tokens)

    def loaded_model(self) -> LoadedModel | None:
        """Open the server's model, unless it is on another machine or has no template."""
        with suppress(SharpError):
            found = _model_of(self._client())
            if found:
                model = open_target(found.location)
                return LoadedModel(model, found.address) if DEFAULT in model.templates else None
        return None

    def findings(
        self, target: Target, template: ChatTemplate, family: FamilyRules | None
    ) -> list[Finding]:
        """Find out whether the server has the target's template, and renders it as we do."""
        templates = [template, *map(template.cache.of, _ways_to_serve(target)[1:])]
        return servers.ask_server(self._client(), templates, target.location.name, family)

    def with_state(
        self,
        report: CheckReport,
        model: Target | None,
        address: str | None = None,
        *,
        is_named: bool = True,
    ) -> CheckReport:
        """Add what the server runs to a report, and whether it needs a restart to run `model`.

        `is_named` says that the user named the model. Otherwise it is the server's own.
        """
        try:
            props = self._client().props(model.location.name if model and is_named else "")
        except RejectedError:  # it cannot load the model, which is a finding already
            return report
        if model is None:
            return replace(report, server=ServerState(template_name=str(_identity_in(props))))
        state = _state(props, model, address or str(model.location), is_named=is_named)
        if not state.must_restart:
            return replace(report, server=state)
        findings = report.findings
        if not any(finding.id == servers.HOLDS and not finding.passed for finding in findings):
            others = [finding for finding in findings if finding.id != servers.HOLDS]
            findings = (servers.stale_server(str(state.other_model)), *others)
        return replace(report, server=state, findings=findings, advice=None)


def _ways_to_serve(target: Target) -> list[Target]:
    """Return the target as it is, and as it is with the template file that `fix` wrote, if any."""
    with_file = with_template_file(target) if isinstance(target, Model) else None
    return [target, with_file] if with_file else [target]


def _state(props: dict[str, Any], model: Target, address: str, *, is_named: bool) -> ServerState:
    """Compare what a server reports with a model as it is on the disk."""
    served: str = props["chat_template"]
    held = identity_of(model)
    was_changed = isinstance(model, Model) and store_of(model.location).was_changed
    for variant in _ways_to_serve(model):
        if servers.is_the_same(variant.text() or "", served):
            name = str(identity_of(variant))
            if not (was_changed and _has_other_tokens(props, model)):
                return ServerState(template_name=name)
            return ServerState(template_name=name, other_model=address, must_restart=True)
    # A server does not say when it started, nor where its template is from. But padding is only
    # ever written into a model, so a padded template is one that the file held and has lost.
    was_in_the_file = unpad(served.encode(errors="replace")) != served.encode(errors="replace")
    return ServerState(
        template_name=str(_identity_in(props)),
        other_model=address,
        other_template_name=str(held),
        must_restart=is_named or was_changed or held.is_our_work or was_in_the_file,
    )


def _has_other_tokens(props: dict[str, Any], model: Target) -> bool:
    """Tell whether the server's BOS or EOS token is not the one that the model names."""
    specials = model.specials()
    pairs = [(specials.bos, props.get("bos_token")), (specials.eos, props.get("eos_token"))]
    return any(held and served and held != served for held, served in pairs)


def _identity_in(props: dict[str, Any]) -> Identity:
    """Recognise a server's template, from which llama.cpp may have taken the last line end."""
    template = unpad(props["chat_template"].encode(errors="replace"))
    identity = identify(template)
    return identify(template + b"\n") if identity.kind == "other" else identity
