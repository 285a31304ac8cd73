"""The options that choose tests, and the fixtures that tests share."""

import os

import pytest

from sharp_gguf.jinja.chats import chat
from tests.support import selection
from tests.support.files import lfm, model_folder, ollama_model, small_model, stored_template
from tests.support.servers import Hub, NewOllama, serving
from tests.support.stock import stock


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of the sampled tests")
    parser.addoption(
        "--quick",
        action="store_true",
        help=f"run the fastest tests of every folder, for {selection.QUICK_SECONDS} seconds",
    )


def pytest_configure(config):
    """Time the tests. A quick run gets a deadline, and no engines, since they are slow to load."""
    config.pluginmanager.register(selection.Timings(getattr(config, "cache", None)), "timings")
    if config.getoption("--quick"):
        config.pluginmanager.register(selection.Deadline())
        config.option.maxschedchunk = 1  # or xdist hands the first tests to a single worker
        os.environ["SHARP_GGUF_TOOLS"] = os.devnull
        os.environ.pop("SHARP_GGUF_REQUIRE_ENGINES", None)


def pytest_collection_modifyitems(config, items):
    """Keep the tests that the options ask for."""
    if config.getoption("--quick"):
        timings = config.pluginmanager.get_plugin("timings")
        kept = selection.quick_tests(items, selection.version_number(), timings.seconds_by_name)
    elif config.getoption("--all"):
        kept = list(items)
    else:
        kept = selection.usual_tests(items, selection.version_number())
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    # The longest test goes first, so that the others run beside it.
    items[:] = sorted(kept, key=lambda item: item.path.name != "test_wine.py")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def model(here):
    """`model.gguf` in the working folder, with the stock template of the `think` profile."""
    return small_model(here / "model.gguf")


@pytest.fixture
def hub(here, monkeypatch):
    served = Hub(here / "repo")
    served.folder.mkdir()
    with serving(served) as address:
        monkeypatch.delenv("HF_TOKEN", raising=False)
        variables = {"HF_ENDPOINT": address, "HF_HOME": here / "home", "HF_HUB_OFFLINE": 0}
        for name, value in (variables | {"no_proxy": "127.0.0.1,localhost"}).items():
            monkeypatch.setenv(name, str(value))
        yield served


@pytest.fixture(autouse=True)
def no_real_ollama(monkeypatch, tmp_path):
    """No test reaches a user's own Ollama, by its store or by its usual port."""
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "no-store"))
    monkeypatch.setenv("OLLAMA_HOST", "http://no host")


@pytest.fixture
def home(here, monkeypatch):
    """An empty home folder, with nothing that points at a user's own models."""
    for name in (
        "HF_HOME",
        "HF_HUB_CACHE",
        "LLAMA_CACHE",
        "XDG_CACHE_HOME",
        "XDG_DATA_HOME",
        "HUGGINGFACE_HUB_CACHE",
    ):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(here / "home"))
    monkeypatch.setenv("OLLAMA_MODELS", str(here / "home" / ".ollama" / "models"))
    return here / "home"


@pytest.fixture
def new(home, here, monkeypatch):
    """A stand-in for Ollama 0.33."""

    from tests.support.engines import in_transformers  # Windows Python has no transformers

    def as_embedded(blob, messages):
        return messages and in_transformers(
            stored_template(blob).decode(), chat(*messages).context()
        )

    (here / "uploads").mkdir()
    stand_in = NewOllama(here / "uploads", as_embedded, home / ".ollama/models")
    with serving(stand_in) as url:
        monkeypatch.setenv("OLLAMA_HOST", url)
        yield stand_in


@pytest.fixture
def machine(home):
    """Five models, installed as four programs keep them."""
    ollama_model(home / ".ollama/models", "library/lfm2.5/latest", lfm())
    small_model(home / ".lmstudio/models/acme/Qwen GGUF/q4.gguf", "qwen3", "qwen3")
    repo = home / ".cache/huggingface/hub/models--acme--lfm"
    (repo / "blobs").mkdir(parents=True)
    (blob := repo / "blobs/01").symlink_to(small_model(repo.parent / "blobs/ab" / ("ab" * 32)))
    for link in (
        repo / "snapshots/new/q8.gguf",
        repo / "snapshots/aged/q8.gguf",
        home / ".cache/llama.cpp/link.gguf",
    ):
        link.parent.mkdir(parents=True)
        link.symlink_to(blob)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text("new")
    for revision in "ab":
        model_folder(
            repo.with_name("models--acme--base") / "snapshots" / revision,
            {"chat_template.jinja": stock()},
        )
    small_model(home / ".cache/llama.cpp/acme_x.gguf", "standard")
    return home


@pytest.fixture
def repositories(home, here, monkeypatch):
    """A hub from which the real clients fill the cache in `home`."""
    from tests.support.hub_cache import Repositories

    with serving(served := Repositories(here / "published")) as address:
        variables = {"HF_ENDPOINT": address, "MODEL_ENDPOINT": address, "HF_HUB_OFFLINE": "0"}
        variables |= {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        monkeypatch.delenv("HF_TOKEN", raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield served
