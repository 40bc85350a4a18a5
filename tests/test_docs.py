"""Runs the examples in the docstrings, the README and the manual."""

import doctest
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import croupier as cr

ROOT = Path(__file__).parents[1]
SOURCE = Path(cr.__file__).parent


def blocks_of(page):
    """A block that only includes a file of examples/ is left to the test of that file."""
    found = re.findall(r"^```python[^\n]*\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [block for block in found if not block.startswith("--8<--")]


PAGES = [page for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")] if blocks_of(page)]
MODULES = [path for path in SOURCE.rglob("*.py") if ">>> " in path.read_text()]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_of_a_page_run_in_turn(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks_of(page):
        if block.startswith(">>> "):
            test = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            assert not doctest.DocTestRunner().run(test, clear_globs=False).failed
            names = test.globs
        else:
            exec(compile(block, str(page), "exec"), names)


@pytest.mark.parametrize("path", sorted(MODULES), ids=lambda path: str(path.relative_to(SOURCE)))
def test_docstring_examples(path):
    parts = path.relative_to(SOURCE.parent).with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    result = doctest.testmod(module, extraglobs={"cr": cr, "np": np})
    assert result.attempted
    assert not result.failed
