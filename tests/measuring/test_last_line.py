"""Only a last line that `measure` itself may have left unfinished is dropped from its log."""

import pytest

from sharp_gguf import FormatError
from sharp_gguf.measuring.log import MeasurementLog

HEADER = b'{"format": "sharp-gguf measure log", "version": 1, "settings": {"model": "m"}}\n'
REPLY = b'{"task": 0, "repeat": 0, "terse": true, "prompt_tokens": 9, "completion_tokens": 4'


@pytest.mark.parametrize("note", [b"my note", b"my note\n", b'{"note": "a good run"}\r\n'])
def test_a_line_of_the_users_own_is_never_dropped(here, note):
    (here / "log").write_bytes(HEADER + note)
    with pytest.raises(FormatError, match="is damaged on line 2"):
        MeasurementLog(here / "log", None)


@pytest.mark.parametrize("unwritten", [b"", b"\0" * 9], ids=["cut", "zeros after a crash"])
def test_a_reply_that_is_cut_off_anywhere_is_dropped(here, unwritten):
    for length in range(len(REPLY)):
        (here / "log").write_bytes(HEADER + REPLY[:length] + unwritten)
        MeasurementLog(here / "log", None).begin({"model": "m"})
        assert (here / "log").read_bytes() == HEADER
