"""What a follow-up question costs in a real `llama-server`, by its own count of tokens read."""

import tempfile
from pathlib import Path

from tests.support.parrot import parrot
from tests.support.programs import llama_server

_FIELDS = {"path": {"type": "string", "description": "Where it is."}}
_SCHEMA = {"type": "object", "properties": _FIELDS, "required": ["path"]}
TOOL = {
    "type": "function",
    "function": {"name": "read", "description": "Reads.", "parameters": _SCHEMA},
}


def agents_requests(thinks=True, steps=8):
    """Each request of a tool loop, and then that for a short question."""
    messages = [
        {"role": "system", "content": "Be exact."},
        {"role": "user", "content": "Read all."},
    ]
    requests = [list(messages)]
    for step in range(steps):
        thought = {"reasoning_content": f"File {step} is next."} if thinks else {}
        function = {"name": "read", "arguments": f'{{"path": "file{step}"}}'}
        call = {"id": f"call0000{step}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call], **thought})
        text = f"A line of file {step}, " * 50 + "and its end."
        messages.append(
            {"role": "tool", "tool_call_id": call["id"], "name": "read", "content": text}
        )
        requests.append(list(messages))
    thought = {"reasoning_content": "That was all."} if thinks else {}
    messages += [
        {"role": "assistant", "content": "Done.", **thought},
        {"role": "user", "content": "Why?"},
    ]
    return [{"messages": own, "tools": [TOOL]} for own in (*requests, messages)]


def tokens_read(text, build, architecture="llama", thinks=True):
    """For the question, once the loop's last prompt is cached. None if a request is refused."""
    with tempfile.TemporaryDirectory() as folder:
        model = parrot(Path(folder, "m.gguf"), text, architecture=architecture)
        try:
            with llama_server(model, "-lv", "3", build=build) as server:
                for request in agents_requests(thinks)[-2:]:
                    prompt = server.ask("/apply-template", request)["prompt"]
                    reply = server.ask("/completion", {"prompt": prompt, "n_predict": 1})
        except (AssertionError, ConnectionError):
            return None
        return reply["timings"]["prompt_n"]
