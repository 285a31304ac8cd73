"""A ranged request to the hub gives exactly the bytes that were asked for, or an error."""

import pytest

from sharp_gguf import StorageError
from sharp_gguf.stores.hub.client import Repo
from tests.support.servers import serving

CONTENT = bytes(range(100))


@pytest.fixture
def fetch(hub, monkeypatch):
    """Return a function that fetches a range from a server that gives these replies in turn."""
    monkeypatch.setattr("time.sleep", lambda _: None)

    def from_server(offset, count_bytes, *replies):
        waiting = list(replies)

        def answer(_request):
            return waiting.pop(0) if len(waiting) > 1 else waiting[0]

        with serving(answer) as address:
            monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_, **__: address)
            return Repo("acme/model", None).fetch("m.gguf", offset, count_bytes)

    return from_server


def part(start, end):
    """Return a reply that is sound as HTTP, so that only we can tell if it is too short."""
    headers = {"Content-Range": f"bytes {start}-{end - 1}/100", "Content-Length": end - start}
    return 206, headers, [CONTENT[start:end]]


@pytest.mark.parametrize(
    ("offset", "count_bytes", "end"), [(0, 50, 49), (10, 50, 59), (90, 50, 99)]
)
def test_an_answer_that_is_one_byte_short_is_an_error(fetch, offset, count_bytes, end):
    with pytest.raises(StorageError, match="early"):
        fetch(offset, count_bytes, part(offset, end))


def test_a_short_answer_is_asked_for_again(fetch):
    assert fetch(10, 50, part(10, 20), part(10, 60)) == (CONTENT[10:60], 100)


def test_an_answer_may_end_with_the_file(fetch):
    assert fetch(90, 50, part(90, 100)) == (CONTENT[90:], 100)


def test_an_answer_that_is_too_long_is_cut(fetch):
    assert fetch(10, 5, part(10, 100)) == (CONTENT[10:15], 100)


@pytest.mark.parametrize("offset", [0, 10])
def test_an_answer_from_another_offset_is_an_error(fetch, offset):
    with pytest.raises(StorageError, match="range"):
        fetch(offset, 5, part(20, 25))


def test_an_empty_file_has_no_range(fetch):
    assert fetch(0, 1, (416, {"Content-Length": 0}, [])) == (b"", 0)
