import pytest

from tests.lint.harness import Workspace


@pytest.fixture
def project(tmp_path, monkeypatch, capfdbinary):
    """An empty project folder, which is also the working directory."""
    for name in ("NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    return Workspace(root, capfdbinary)


@pytest.fixture(autouse=True)
def own_hook_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
