import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pytest

import croupier as cr

NAMES = ["<script>alert(1)</script>", r"$\broken{$", "\x1b[31mred\n"]


@pytest.fixture(scope="module")
def labelled():
    mix = cr.mix(cr.parts([4, 2]), [1, 1])
    return cr.report(cr.Sampler(cr.pack(mix, [1, 2, 3] * 2, 4)), labels=NAMES * 2)


def test_labels_stay_text_in_the_terminal_and_the_notebook(labelled):
    assert r"\x1b[31mred\n" in repr(labelled)
    assert "\x1b" not in repr(labelled)
    assert "&lt;script&gt;" in labelled._repr_html_()
    assert "<script" not in labelled._repr_html_()


def test_labels_stay_text_in_a_plot(labelled, tmp_path):
    figure = labelled.plot(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    *_, labels, sources = figure.axes
    assert NAMES[1] in [tick.get_text() for tick in labels.get_yticklabels()]
    assert [bar.get_width() for bar in sources.patches] == [0.75, 1.5]


def test_of_many_labels_the_table_has_the_extremes_and_the_plot_all(tmp_path):
    labels = np.repeat(np.arange(100, 140), np.arange(1, 41))
    report = cr.report(cr.Sampler(cr.balanced(labels), batch_size=8), labels=labels)
    rows = [line.split()[0] for line in repr(report).split("\n\n")[1].splitlines()]
    assert rows[:3] == ["Label", "100", "101"]
    assert len(rows) == 12
    assert len(report.plot(tmp_path / "a.svg").axes[-1].collections[0].get_offsets()) == 40


def test_without_a_path_the_figure_is_pyplots():
    mpl.use("agg")
    from matplotlib import pyplot

    figure = cr.report(cr.Sampler(cr.indices(0))).plot()
    assert pyplot.gcf() is figure
    pyplot.close(figure)


def test_only_plotting_needs_matplotlib():
    code = """
import sys
sys.modules["matplotlib"] = None
import croupier as cr
print(report := cr.report(cr.Sampler(cr.indices(3))))
report.plot()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Samples" in done.stdout
    assert "pip install 'croupier[plot]'" in done.stderr
