import pytest

from lpjax.cli import main


@pytest.mark.parametrize("argv", [[], ["--help"]])
def test_help_lists_the_commands(argv, capsys):
    assert main(argv) == 0
    assert {"train", "bench"} <= set(capsys.readouterr().out.split())


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("lpjax 0.")


def test_unknown_command_is_named(capsys):
    assert main(["trian"]) == 1
    assert "Unknown command 'trian'" in capsys.readouterr().err


def test_traceback_on_request(monkeypatch):
    monkeypatch.setenv("LPJAX_TRACEBACK", "1")
    with pytest.raises(ValueError, match="trian"):
        main(["trian"])
