"""Run every ``>>>`` example in the docstrings of fastmc/.

The examples are found by parsing the source. doctest's own finder skips public objects, because
importing fastmc sets their ``__module__`` to the public module.
"""

import ast
import doctest
import importlib
import io
from pathlib import Path

import pytest

import fastmc

ROOT_DIRECTORY = Path(__file__).parents[1]
SOURCE_PATHS = sorted(ROOT_DIRECTORY.glob("fastmc/**/*.py"))


def find_docstrings(node, qualified_name):
    """Yield the qualified name and the string node of each docstring in `node`, recursively."""
    has_docstring = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
    if has_docstring and ast.get_docstring(node):
        yield qualified_name, node.body[0].value
    for child in ast.iter_child_nodes(node):
        is_definition = isinstance(child, ast.ClassDef | ast.FunctionDef)
        child_name = f"{qualified_name}.{child.name}" if is_definition else qualified_name
        yield from find_docstrings(child, child_name)


def find_doctests(path):
    """Yield a `doctest.DocTest` for each docstring in the file that has examples."""
    source = path.read_text()
    if ">>>" not in source:
        return
    module_path = path.relative_to(ROOT_DIRECTORY).with_suffix("")
    module_name = ".".join(module_path.parts).removesuffix(".__init__")
    for name, string in find_docstrings(ast.parse(source), module_name):
        test = doctest.DocTestParser().get_doctest(
            string.value, {"__name__": module_name}, name, str(path), string.lineno - 1
        )
        if test.examples:
            yield test


DOCTESTS = [test for path in SOURCE_PATHS for test in find_doctests(path)]


@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_docstring_examples(test):
    module = importlib.import_module(test.globs["__name__"])
    # Generator methods get their `import fastmc` line at run time, so the source lacks it.
    test.globs = vars(module) | {"fastmc": fastmc, "__name__": "__main__"}
    report = io.StringIO()
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    result = runner.run(test, out=report.write)
    assert result.failed == 0, report.getvalue()


def test_every_example_is_collected():
    lines = [line.lstrip() for path in SOURCE_PATHS for line in path.read_text().splitlines()]
    prompt_count = sum(line.startswith(">>> ") for line in lines)
    assert sum(len(test.examples) for test in DOCTESTS) == prompt_count > 0
