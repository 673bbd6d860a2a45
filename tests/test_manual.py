"""Run the examples in the Markdown pages, the notebooks and examples/."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT_DIRECTORY = Path(__file__).parents[1]
PAGES = [*sorted(ROOT_DIRECTORY.glob("*.md")), *sorted(ROOT_DIRECTORY.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT_DIRECTORY.glob("notebooks/*.ipynb"))


def extract_script(page):
    """Join a page's unindented ``python`` blocks. Blocks marked ``py`` are not runnable."""
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return "\n".join(blocks)


@pytest.mark.parametrize("page", list(filter(extract_script, PAGES)), ids=lambda page: page.name)
def test_page_examples_run_without_warnings(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(extract_script(page))
    subprocess.run([sys.executable, "-W", "error::UserWarning", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_without_warnings(path):
    notebook = nbclient.execute(nbformat.read(path, 4), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert outputs
    stderr_texts = [output.text for output in outputs if output.get("name") == "stderr"]
    assert [text for text in stderr_texts if "Warning" in text] == []


def test_main_job_runs(capsys):
    runpy.run_path(str(ROOT_DIRECTORY / "examples/main_job.py"))
    assert "acceptance_rate=0.33" in capsys.readouterr().out
