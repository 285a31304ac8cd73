"""Reading a log whose entries are broken up or doubled."""

import json

from sharp_gguf.runtimes.llama_log import ServerLog

DONE = "srv  log_server_r: done request: POST /v1/chat/completions 127.0.0.1 200"
ANSWERED = "srv  log_server_r: response: {}"


def test_a_body_on_several_lines_is_read_without_the_entries_between_them():
    lines = [
        DONE,
        'srv  log_server_r: request: {"messages":',
        "slot release: id 0",
        "[]}",
        ANSWERED,
    ]
    assert [json.loads(entry.body) for entry in ServerLog(lines)] == [{"messages": []}]


def test_a_converted_request_counts_only_where_the_original_is_not_logged():
    converted = 'srv  operator(): converted request: {"messages": [2]}'
    original = [DONE, 'srv  log_server_r: request: {"messages": [1]}', ANSWERED]
    assert [entry.body for entry in ServerLog([converted])] == ['{"messages": [2]}']
    assert [entry.body for entry in ServerLog([*original, converted])] == ['{"messages": [1]}']
