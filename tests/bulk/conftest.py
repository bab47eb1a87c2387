import pytest
from click.testing import CliRunner

from lobes.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `lobes` in an empty folder."""
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    return lambda *words, input=None: CliRunner().invoke(main, list(map(str, words)), input, catch_exceptions=False)
