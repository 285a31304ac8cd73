"""The wheel, the imports and the generated docs."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

import sharp_gguf
from scripts import command_reference
from scripts.environment import ROOT
from tests.support.engines import missing

# Each may import only from those after it.
LAYERS = ["cli", "patching", "checking", "inspection", "targets", "storage", "container"]
LAYERS += ["template", "siblings", "text", "errors"]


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
    assert {"sharp_gguf/families/lfm25/sharp.jinja", "sharp_gguf/py.typed"} <= set(names)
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


def test_the_public_names():
    """Names may be added here, and never removed."""
    released = """patch batch restore export inspect read_template diff render check TemplateOptions
        Result Inspection Identity Text CheckReport Finding Mismatch SharpError UsageError
        FormatError RefusedError UnsupportedError TemplateError StorageError"""
    assert set(released.split()) <= set(sharp_gguf.__all__)
    assert all(getattr(sharp_gguf, name).__name__ == name for name in sharp_gguf.__all__)


def test_imports_point_one_way():
    for path in (ROOT / "sharp_gguf").rglob("[!_]*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package, *below = getattr(node, "module", node.names[0].name).split(".")
                if package == "sharp_gguf" and below:
                    assert LAYERS.index(below[0]) >= LAYERS.index(layer), (path, below)
                elif package in ("sharp_gguf", "typer", "rich"):
                    assert layer == "cli", (path, package)


@pytest.mark.parametrize(
    ("line", "unneeded"),
    [("inspect model.gguf", {"jinja2"}), ("patch model.gguf --in-place", set())],
)
def test_the_main_commands_load_nothing_heavy(model, line, unneeded):
    log = python("-X", "importtime", "-m", "sharp_gguf", *line.split(), text=True).stderr
    loaded = set(re.findall(r"(?m)\| +(\w+)", log))
    assert "typer" in loaded
    assert not loaded & {"numpy", "rich", "huggingface_hub", "psutil", "http", *unneeded}


def test_the_command_reference_is_current():
    advice = "run `python -m scripts.command_reference`"
    assert command_reference.PAGE.read_text("utf-8") == command_reference.page(), advice
