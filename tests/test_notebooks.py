"""Every notebook runs from a clean kernel, and is stored with tidy outputs."""

import tempfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def rich_outputs(notebook):
    """The pictures and tables of each cell."""
    return [
        [
            kind
            for output in cell.outputs
            for kind in ("image/png", "text/html")
            if kind in output.get("data", {})
        ]
        for cell in code_cells(notebook)
    ]


def test_the_notebooks_are_found():
    assert len(NOTEBOOKS) >= 5


@each_notebook
def test_it_runs_and_shows_what_is_stored(path, monkeypatch):
    stored, notebook = (nbformat.read(path, as_version=4) for _ in range(2))
    # Not `tmp_path`, which may be too long for the name of a socket.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("IPYTHONDIR", folder)
        config = Config({"KernelManager": {"transport": "ipc", "ip": f"{folder}/kernel"}})
        # By default, outputs that come 4 seconds after their cell has ended are dropped.
        patience = {"timeout": 600, "startup_timeout": 300, "iopub_timeout": 300}
        client = NotebookClient(notebook, config=config, **patience)
        client.execute(cwd=folder)
    assert rich_outputs(notebook) == rich_outputs(stored)


@each_notebook
def test_it_is_stored_after_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any("assert" in cell.source for cell in cells)
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    assert path.stat().st_size < 350_000
