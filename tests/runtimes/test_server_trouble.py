"""`check --server` against servers that are down, slow or something else."""

import json
import threading
import time

import pytest

from sharp_gguf import StorageError, UsageError, check, patch, read_template
from tests.support.engines import in_transformers
from tests.support.programs import free_port
from tests.support.servers import serving


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, {}, []), "wants an API key"),
        ((503, {}, []), "still loading"),
        ((404, {}, [b"404 page not found"]), "is not a llama-server"),
        ((200, {}, [b"<html>"]), "is not a llama-server"),
        ((200, {}, [b"[]"]), "is not a llama-server"),
        ((302, {"Location": "/elsewhere"}, []), "/props gave HTTP 302"),
    ],
)
def test_each_answer_has_its_message(model, reply, cause):
    with serving(lambda _: reply) as address, pytest.raises(StorageError, match=cause):
        check(model, server=address)


def test_a_server_that_is_down(model):
    with pytest.raises(StorageError, match="cannot be reached"):
        check(model, server=f"127.0.0.1:{free_port()}")


def test_a_server_that_is_slow(model):
    released = threading.Event()
    with serving(lambda _: released.wait() and (200, {}, [])) as address:
        try:
            with pytest.raises(StorageError, match=r"did not answer within 0\.2 s"):
                check(model, server=address, timeout_seconds=0.2)
        finally:
            released.set()


@pytest.mark.parametrize("address", ["ftp://127.0.0.1", "http://127.0.0.1:port", "", "http://"])
def test_an_address_that_is_none(model, address):
    with pytest.raises(UsageError, match="not an address"):
        check(model, server=address)


@pytest.mark.parametrize("pieces", [1, 1000], ids=["many slow answers", "one endless answer"])
def test_the_timeout_bounds_the_whole_exchange(model, pieces):
    def dripping():
        for _ in range(pieces):
            time.sleep(0.1)
            yield b" "
        yield b'{"chat_template": "", "prompt": ""}'

    with (
        serving(lambda _: (200, {}, dripping())) as address,
        pytest.raises(StorageError, match=r"did not answer within 0\.5 s"),
    ):
        check(model, server=address, timeout_seconds=0.5)


def test_a_newer_build_that_does_not_join_text_parts(model):
    patch(model, in_place=True)
    text = read_template(model).decode()

    def answer(request):
        if request.path == "/props":
            return 200, {}, [json.dumps({"chat_template": text}).encode()]
        body = json.loads(request.body)
        for message in body["messages"]:
            for made in message.get("tool_calls", []):
                made["function"]["arguments"] = json.loads(made["function"]["arguments"])
        context = body | body["chat_template_kwargs"] | {"add_generation_prompt": True}
        return 200, {}, [json.dumps({"prompt": in_transformers(text, context)}).encode()]

    with serving(answer) as address:
        assert check(model, server=address).passed
