import pytest

from tests.support.files import small_model
from tests.support.servers import Hub, serving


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
    for name in ("HF_HOME", "HF_HUB_CACHE", "LLAMA_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(here / "home"))
    monkeypatch.setenv("OLLAMA_MODELS", str(here / "home" / ".ollama" / "models"))
    return here / "home"
