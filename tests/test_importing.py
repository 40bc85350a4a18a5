import ast
import graphlib
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import croupier as cr
from croupier import tokens

ROOT = Path(cr.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): [
        *ast.walk(ast.parse(path.read_bytes()))
    ]
    for path in ROOT.rglob("*.py")
}


def imported(node):
    if isinstance(node, ast.ImportFrom):
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        return [name if name in MODULES else node.module for name in names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_no_files_import_each_other_in_a_circle_even_lazily():
    graph = {name: {each for node in MODULES[name] for each in imported(node)} for name in MODULES}
    assert "croupier.reporting.report" in graph["croupier"]
    graphlib.TopologicalSorter(graph).prepare()


def private_members(*layers, own):
    return {
        node.attr
        for name, nodes in MODULES.items()
        if name.partition(".")[2].startswith(layers)
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[-1] != "_"
        if (ast.unparse(node.value) == "self") == own
    }


def test_no_adapter_report_or_command_reads_a_private_member_of_the_core():
    core = private_members(
        "_base", "plans", "changes", "public", "orders", "batches", "sampler", own=True
    )
    assert {"_plan", "_cursor"} <= core
    outside = private_members("frameworks", "reporting", "cli", own=False)
    assert outside & core <= {"_replace", "_shares"}  # of tuples, and of reports


def test_importing_loads_nothing_that_only_some_jobs_use():
    code = "import sys, croupier; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert "croupier.sampler" in loaded
    assert not {"croupier.batches", "croupier.reporting", "croupier.tokens", "json"} & set(loaded)


def test_a_saved_plan_opens_in_a_process_that_has_made_none():
    stream = tokens.Sequences([tokens.Corpus(list(range(99)))], 8).parts[0]
    plans = [cr.pack(cr.weighted([1, 2]), [1, 1], 2), cr.mix_batches([stream.batch(2)])]
    saved = pickle.dumps((plans[0], cr.dumps(plans[1])))
    code = "import pickle, sys, croupier; plan, text = pickle.load(sys.stdin.buffer)\n"
    code += "print([plan, croupier.loads(text)])"
    printed = subprocess.check_output([sys.executable, "-c", code], input=saved, timeout=60)
    assert printed.decode().strip() == repr(plans)


def test_every_public_name_is_there_and_no_other():
    assert [getattr(cr, name).__name__ for name in cr.__all__] == cr.__all__
    assert set(cr.__all__) <= set(dir(cr))
    with pytest.raises(AttributeError, match="has no attribute 'reports'"):
        _ = cr.reports
