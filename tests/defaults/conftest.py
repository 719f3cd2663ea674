import pytest

from itrplatform.cli import main


@pytest.fixture
def command(capsys):
    """Runs `itr`, and gives its exit code and what it wrote to standard error."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code or 0, capsys.readouterr().err

    return run
