import io
import sys

import pytest

from sharp_gguf.cli import progress


@pytest.mark.parametrize("terminal", [True, False])
def test_bars_appear_on_a_terminal_only(monkeypatch, terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", Screen())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.ProgressBars() as bars:
        bars.overall(1, 8)
        bars.file("[b]a.gguf", 1 << 30, 4 << 30)
    shown = sys.stderr.getvalue()
    assert all(text in shown for text in ("1 of 8", "[b]a.gguf", "1.0 GiB of 4.0 GiB")) == terminal
    assert bool(shown) == terminal
