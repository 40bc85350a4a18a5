"""An adapter refuses, at its import, a framework that it could not steer."""

import importlib
import runpy
from pkgutil import resolve_name

import pytest

pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules")

# For each framework, the module that holds its checks.
CHECKED_IN = {
    "accelerate": "accelerate",
    "lightning": "_lightning_inside",
    "transformers": "_updates",
    "trl": "trl",
}


def import_again(framework):
    importlib.import_module(f"croupier.frameworks.{framework}")
    return lambda: runpy.run_module(f"croupier.frameworks.{CHECKED_IN[framework]}")


@pytest.mark.parametrize(
    ("name", "old", "least"),
    [
        ("accelerate", "1.9.0", "1.10"),
        ("lightning", "2.4.0", "2.5"),
        ("transformers", "5.9.0", "5.25"),
        ("trl", "1.19.0", "1.20"),
    ],
)
def test_one_that_is_too_old(name, old, least, monkeypatch):
    run = import_again(name)
    monkeypatch.setattr(f"{name}.__version__", old)
    with pytest.raises(ImportError, match=f"needs {name} {least} or later, but found {old}"):
        run()
    monkeypatch.setattr(f"{name}.__version__", f"{least}.0.dev0")
    run()


def check_each_is_missed(host, names):
    framework, owner = host.partition(".")[0], resolve_name(host)
    run = import_again(framework)
    for name in names:
        with pytest.MonkeyPatch.context() as patch:
            for base in owner.__mro__:
                if name in vars(base):
                    patch.delattr(base, name)
            with pytest.raises(ImportError, match=f"relies on {name}, which {framework} "):
                run()


@pytest.mark.parametrize(
    ("host", "mixin"),
    [("transformers.Trainer", "transformers:PlanMixin"), ("trl.GRPOTrainer", "trl:GRPOPlanMixin")],
)
def test_one_that_has_lost_a_method_which_a_mixin_overrides(host, mixin):
    """The names come from the mixin, so a new override fails here until it is checked too."""
    owner, mixin = resolve_name(host), resolve_name(f"croupier.frameworks.{mixin}")
    own = vars(mixin) if host.startswith("trl") else dir(mixin)
    documented = {"get_train_dataloader", "training_step"}  # as ones for subclasses to override
    names = {name for name in own if hasattr(owner, name) and name[:2] != "__"} - documented
    assert names
    check_each_is_missed(host, names)


@pytest.mark.parametrize(
    ("host", "names"),
    [
        ("accelerate.state.GradientState", ["_add_dataloader", "_remove_dataloader"]),
        (
            "lightning.pytorch.loops._TrainingEpochLoop",
            ["restarted_on_train_batch_end", "update_lr_schedulers", "_should_check_val_epoch"],
        ),
    ],
)
def test_one_that_has_lost_a_method_which_an_adapter_calls(host, names):
    check_each_is_missed(host, names)
