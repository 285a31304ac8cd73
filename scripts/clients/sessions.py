"""The clients: where each comes from, and how it is taken through one session.

A session has three questions. The first starts a tool loop, the second follows it, and the third
comes once the chat has been compacted or trimmed.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from scripts.clients.programs.common import QUESTIONS
from scripts.clients.stand_in import CONTEXT_TOKENS, Json
from scripts.environment import ROOT

KEY = "made-up-key"


class Session(NamedTuple):
    """The commands that are run one after another, and the variables that they get."""

    commands: list[list[str]]
    variables: dict[str, str]


class Client(NamedTuple):
    """One client, at the version that is captured."""

    name: str
    package: str
    version: str
    is_on_npm: bool
    reading: Callable[[str], tuple[str, Json]]
    """It gives the name and the arguments of the tool call that reads a file."""
    session: Callable[[Path, str], Session]
    """It gives the session, for the folder of the installation and the server's address."""


def _claude_code(folder: Path, url: str) -> Session:
    program = str(folder / "node/node_modules/@anthropic-ai/claude-code-linux-x64/claude")
    later = (QUESTIONS[1], "/compact", QUESTIONS[2])
    commands = [[program, "-p", QUESTIONS[0]]]
    commands += [[program, "--continue", "-p", words] for words in later]
    variables = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_MODEL": "local",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_TELEMETRY": "1",
    }
    return Session(commands, variables)


def _codex(folder: Path, url: str) -> Session:
    package = folder / "node/node_modules/@openai/codex-linux-x64"
    settings = {
        "model": "local",
        "model_provider": "local",
        "model_providers.local.name": "local",
        "model_providers.local.base_url": f"{url}/v1",
        "model_providers.local.env_key": "LOCAL_KEY",
        "model_context_window": CONTEXT_TOKENS,
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "feedback.enabled": False,
        "otel.metrics_exporter": "none",
    }
    start = [str(package / "vendor/x86_64-unknown-linux-musl/bin/codex")]
    start += [f"--config={key}={json.dumps(value)}" for key, value in settings.items()]
    start += ["exec", "--skip-git-repo-check"]
    commands = [[*start, QUESTIONS[0]]]
    commands += [[*start, "resume", "--last", question] for question in QUESTIONS[1:]]
    return Session(commands, {"LOCAL_KEY": KEY})


def _opencode(folder: Path, url: str) -> Session:
    program = str(folder / "node/node_modules/opencode-linux-x64-baseline/bin/opencode")
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"local": {"limit": {"context": CONTEXT_TOKENS, "output": 8000}}},
    }
    settings = {
        "model": "local/local",
        "provider": {"local": provider},
        "enabled_providers": ["local"],
        "autoupdate": False,
        "share": "disabled",
    }
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
    variables = {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches}
    commands = [[program, "run", QUESTIONS[0]]]
    commands += [[program, "run", "--continue", question] for question in QUESTIONS[1:]]
    return Session(commands, variables | {"OPENCODE_CONFIG_CONTENT": json.dumps(settings)})


def _library(name: str, package: str, version: str, program: str) -> Client:
    """Return a client from PyPI, whose session is one of our `programs`."""

    def session(folder: Path, url: str) -> Session:
        command = [str(folder / "python/bin/python"), "-m", f"scripts.clients.programs.{program}"]
        variables = {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": KEY,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
            "PYTHONPATH": str(ROOT),
        }
        return Session([command], variables)

    return Client(
        name,
        package,
        version,
        is_on_npm=False,
        reading=lambda file: ("read", {"path": file}),
        session=session,
    )


CLIENTS = (
    Client(
        "Claude Code",
        "@anthropic-ai/claude-code",
        "2.1.358",
        is_on_npm=True,
        reading=lambda file: ("Read", {"file_path": str(Path(file).absolute())}),
        session=_claude_code,
    ),
    Client(
        "Codex",
        "@openai/codex",
        "0.177.3",
        is_on_npm=True,
        reading=lambda file: ("exec_command", {"cmd": f"cat {file}"}),
        session=_codex,
    ),
    Client(
        "OpenCode",
        "opencode-ai",
        "1.19.5",
        is_on_npm=True,
        reading=lambda file: ("read", {"filePath": str(Path(file).absolute())}),
        session=_opencode,
    ),
    _library("pydantic-ai", "pydantic-ai-slim[openai]", "2.85.0", "with_pydantic_ai"),
    _library("OpenAI Agents SDK", "openai-agents", "0.30.0", "with_agents_sdk"),
    _library("LangChain", "langchain", "1.7.1", "with_langchain"),
)
COMPANIONS = ("langchain-openai==1.8.11", "openai==3.76.1")
"""The other packages from PyPI that shape the libraries' requests."""
