"""The wheel, the imports and the generated docs."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

import sharp_gguf
from scripts import generate
from scripts.environment import ROOT
from tests.support.programs import missing


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, **options)


@pytest.fixture
def checkout(tmp_path):
    copy = tmp_path / "checkout"
    for name in ("sharp_gguf", "templates"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


def test_the_wheel_holds_the_template_and_nothing_but_the_package(checkout):
    python("-m", "build", "--no-isolation", checkout)  # by way of the source distribution
    names = zipfile.ZipFile(next(checkout.glob("dist/*.whl"))).namelist()
    assert {"sharp_gguf/templates/sharp.jinja", "sharp_gguf/py.typed"} <= set(names)
    assert all(name.startswith("sharp_gguf") for name in names)
    assert any(name.endswith("LICENSE") for name in names)


def test_an_installation_from_a_git_url_works_outside_the_checkout(checkout, model, here):
    git = [shutil.which("git") or missing("git is not installed"), "-C", checkout]
    git += ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", "site"]
    python("-m", "pip", "install", *options, f"git+{checkout.as_uri()}")

    program = "import sharp_gguf as s; s.patch('model.gguf', 'o'); print(s.check('o').passed, s)"
    said = python("-c", program, env=os.environ | {"PYTHONPATH": "site"}, text=True).stdout
    assert said.startswith("True")
    assert re.search(r"site.+sharp_gguf", said)


def test_completion_shows_the_public_names():
    said = python("-c", "import sharp_gguf; print(*dir(sharp_gguf))", text=True).stdout
    assert set(sharp_gguf.__all__) <= set(said.split())


def test_few_files_outside_the_families_name_one():
    files = (ROOT / "sharp_gguf").rglob("*.py")
    general = [
        path for path in files if not {"families", "cli"} & set(path.relative_to(ROOT).parts)
    ]
    assert [path.name for path in general if "lfm" in path.read_text("utf-8").lower()] == [
        "llama_parsers.py",
        "llama_tokens.py",
    ]


@pytest.mark.parametrize(
    "line",
    ["inspect model.gguf", "patch model.gguf --in-place", "restore model.gguf"],
)
def test_the_main_commands_load_nothing_heavy(model, line):
    log = python("-X", "importtime", "-m", "sharp_gguf", *line.split(), text=True).stderr
    loaded = set(re.findall(r"(?m)\| +(\w+)", log))
    assert "typer" in loaded
    assert not loaded & {
        "numpy",
        "rich",
        "huggingface_hub",
        "psutil",
        "http",
        "httpx",
        "ollama",
        "ssl",
        "jinja2",
    }


@pytest.mark.parametrize("path", generate.FILES, ids=lambda path: path.name)
def test_a_generated_file_is_current(path):
    advice = "run `python -m scripts.generate`"
    assert path.read_text("utf-8") == generate.FILES[path](), advice
