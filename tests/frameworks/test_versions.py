import importlib
import runpy

import pytest


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize(
    ("name", "old", "least"),
    [
        ("accelerate", "1.9.0", "1.10"),
        ("lightning", "2.4.0", "2.5"),
        ("transformers", "5.9.0", "5.25"),
    ],
)
def test_an_adapter_refuses_a_framework_that_is_too_old(name, old, least, monkeypatch):
    adapter = importlib.import_module(f"croupier.frameworks.{name}").__name__
    monkeypatch.setattr(f"{name}.__version__", old)
    with pytest.raises(ImportError, match=f"needs {name} {least} or later, but found {old}"):
        runpy.run_module(adapter)
    monkeypatch.setattr(f"{name}.__version__", f"{least}.0.dev0")
    runpy.run_module(adapter)
