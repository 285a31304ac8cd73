"""The imitations of transformers, mlx-lm and vLLM beside the real packages, in one process."""

from scripts.overlay_survey import survey
from sharp_gguf import render
from sharp_gguf.jinja.chats import assistant, user
from tests.support import traffic
from tests.support.engines import as_runtime, choices_of, sharp
from tests.support.stock import stock, stock_path
from tests.support.variables import differences

NAMES = ("transformers", "mlx-lm", "vllm")
TEMPLATES = (
    "qwen3_8_v2",
    "gemma3",
    "gemma4_v10",
    "gptoss",
    "llama3_2",
    "mistral_v3",
    "glm5_3",
    "muse_glimmer",
)


def test_the_same_prompts_and_choices_and_no_harm(here):
    """It is one test, so that vLLM is loaded once."""
    for name in TEMPLATES:
        counts = survey(stock_path(name), 25, seed="quick", runtimes=NAMES)
        for runtime in NAMES:
            wanted = {"imitation: same": 50, "harmed": 0, "well formed: changed": 0}
            settled = counts[runtime, "mended: whole"] + counts[runtime, "left by the law"]
            assert settled >= 25 - (name == "gemma4_v10"), (name, runtime)
            wanted |= {} if runtime == "transformers" else {"choices: kept": 1}
            assert {what: counts[runtime, what] for what in wanted} == wanted, (name, runtime)

    _sharp_in_their_own_request_code(here)
    assert [differences(runtime) for runtime in NAMES] == [[], [], []]


def _sharp_in_their_own_request_code(here):
    history = [
        user(),
        assistant("Yes.", reasoning_content="Why not?"),
        user(),
        assistant("No."),
        user(),
    ]
    for profile in ("think", "early"):
        (path := here / "t.jinja").write_text(text := sharp(profile))
        assert choices_of("mlx-lm", text) == choices_of("mlx-lm", stock(profile)) == ["pythonic"]
        for runtime in NAMES:
            real = as_runtime(runtime, text)
            for kwargs, terse, kept in (
                ({}, True, False),
                ({"terse": False, "keep_past_thinking": True}, False, True),
            ):
                request = {
                    "messages": history,
                    "chat_template_kwargs": kwargs | {"bos_token": "<bos>"},
                }
                prompt = real(request)
                assert ("answer first" in prompt, "Why not?" in prompt) == (terse, kept)
                assert render(path, request, runtime=runtime).text == prompt
            judge = traffic.Judge(real)
            assert {
                judge.verdict(sent, real(sent)) for sent in traffic.requests(profile, 30, True)
            } == {"whole"}
