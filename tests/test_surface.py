"""The first promise: what the manual of any release shows. Add to these lists, and remove nothing
without a step in `docs/changelog.md`."""

import inspect
import json
import re

import pytest

import sharp_gguf
from tests.support.files import small_model
from tests.support.planted import Model
from tests.support.program import run
from tests.support.stock import stock

_TEMPLATE = (
    "--overlay --terse --no-terse --terse-prompt --system --profile --template --default --pin "
    "--portable --skip-checks --keep-cache --no-keep-cache --thinking --drop --runtime --ignore "
    "--force"
)
_WRITING = f"{_TEMPLATE} --in-place --split --relink --dry-run --verify --pad --no-pad --json"
_SERVER = "--server --model --api-key --json"
FLAGS = {
    "patch": _WRITING,
    "batch": f"{_WRITING} --out-dir --jobs --installed --yes",
    "export": f"{_TEMPLATE} --output --readable",
    "inspect": "--installed --raw --diff --metadata --json",
    "check": f"{_SERVER} --installed --request --runtime --llama-server --verbose --strict "
    "--ignore --stock --base --timeout",
    "fix": f"{_SERVER} {_TEMPLATE} --installed --dry-run --yes --base --split --relink "
    "--llama-server --no-llama-server",
    "restore": "--installed --yes --force --dry-run --json",
    "set": "--remove --token-type --in-place --output --split --force --dry-run --json",
    "render": "--set --runtime --llama-server --json",
    "measure": "--server --model --tasks --limit --repeats --max-tokens --jobs --log "
    "--api-key --timeout --json",
}
PYTHON = {
    "patch": "model output in_place template",
    "batch": "inputs out_dir in_place template",
    "fix": "confirm template terse",
    "restore": "confirm",
    "set_metadata": "model values in_place",
    "export": "template",
    **dict.fromkeys(["inspect", "read_template", "diff", "render", "measure"], ""),
    **dict.fromkeys(["check", "check_all"], ""),
    "TemplateOptions": "terse",
    "Result": "status mended unmended",
    "CheckReport": "clients findings",
    "Finding": "severity id advice",
    "SharpError": "path cause advice",
    **dict.fromkeys(["Inspection", "Identity", "Text", "Mismatch", "Measurement"], ""),
    **{f"{kind}Error": "" for kind in "Usage Format Refused Unsupported Template Storage".split()},  # noqa: SIM905
}
"""Each name, with those of its arguments or fields that the manual shows."""
_TEMPLATE_FIELDS = (
    "kind profile terse_default keeps_cache outdated edition sha256 bytes defaults pins mends "
    "base_sha256"
)
FIELDS = {
    "inspect lfm.gguf": {
        "files": "path format name architecture quant size_bytes shards accessory "
        "llama_cpp_parser template slot_bytes named_templates guard bos_token eos_token "
        "add_bos_token tokens_differ_from_siblings metadata undo_record differs_from_siblings "
        "next_step in_effect mend_status mend_reason program listed_as warnings error",
        "files.template": _TEMPLATE_FIELDS,
        "files.guard": "passed problems",
    },
    "check lfm.gguf": {
        "files": "path passed profile runtime template_sha256 clients verdicts checks rereads "
        "skipped notes next_step in_effect mend_status mend_reason listed_as error",
        "files.clients": "name version result rules",
        "files.verdicts": "runtime chat agents reasons loads builds imitated summary",
        "files.checks": "id title passed severity advice runtimes builds symptom mendable "
        "mismatches",
        "files.checks.mismatches": "probe expected actual problem request rule cured runtimes "
        "builds blame advice error",
        "files.rereads": "blame cause request place characters command advice",
    },
    "fix lfm.gguf --dry-run": {
        "files": "path status output previous_template template llama_cpp_parser plan verified "
        "tensor_sha256 mended unmended cured_clients proven_in settings command examples notes "
        "in_effect mend_status mend_reason next_step listed_as warnings reason error",
        "files.previous_template": _TEMPLATE_FIELDS,
        "files.template": _TEMPLATE_FIELDS,
        "files.plan": "in_place undo_record write_bytes files",
        "files.plan.files": "path action size_bytes write_bytes splices",
        "files.plan.files.splices": "what offset old_bytes new_bytes",
        "files.examples": "rule request before after",
    },
}
EXIT_CODES = {
    "inspect lfm.gguf": 0,
    "inspect absent.gguf": 1,
    "check lfm.gguf": 1,
    "check qwen.gguf": 0,
    "check qwen.gguf --strict": 1,
    "check qwen.gguf --ignore nothing": 2,
    "patch lfm.gguf": 2,
    "patch qwen.gguf out.gguf": 1,
    "fix lfm.gguf qwen.gguf": 2,
    "restore lfm.gguf": 0,
}


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags(command):
    assert set(FLAGS[command].split()) <= set(re.findall(r"--[\w-]+", run(command, "--help").out))


def test_the_python_names():
    assert set(PYTHON) <= set(sharp_gguf.__all__)
    for name, words in PYTHON.items():
        taken = inspect.signature(getattr(sharp_gguf, name)).parameters if words else ()
        assert set(words.split()) <= set(taken), name


@pytest.mark.parametrize("line", FIELDS)
def test_the_json_fields(here, line):
    small_model(here / "lfm.gguf")
    report = json.loads(run(*line.split(), "--json", code=None).raw)
    for path, keys in FIELDS[line].items():
        assert set(keys.split()) <= objects_at(report, path)[0].keys(), path


def objects_at(report, path):
    """Return the JSON objects that a dotted path leads to, through any lists on the way."""
    objects = [report]
    for key in path.split("."):
        values = [holder[key] for holder in objects]
        objects = []
        for value in values:
            objects += value if isinstance(value, list) else [value]
    return objects


def test_the_exit_codes(here):
    small_model(here / "lfm.gguf")
    Model(stock("qwen3_5_think"), "", "<|im_end|>").write(here / "qwen.gguf")
    for line, code in EXIT_CODES.items():
        run(*line.split(), code=code)


def test_an_error_says_what_state_it_has_left_the_files_in(here):
    with pytest.raises(sharp_gguf.SharpError) as raised:
        sharp_gguf.patch(small_model(here / "lfm.gguf"), here / "lfm.gguf")
    assert raised.value.state == "Nothing was changed."
