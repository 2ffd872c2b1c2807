"""`curve.png` tells seeds and settings apart."""

import io

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image

from maqac.runs.logging.curve import draw_curve
from maqac.runs.logging.sweep_curves import draw_cells


def sweep(values, seeds):
    """The return of a cell at a step is the sum of the two."""
    cells = [({"tau": x + 1} if values > 1 else {}, y) for x in range(values) for y in range(seeds)]
    return [
        {"seed": seed, "cell": cell, "sweep": swept, "step": step, "eval_return": cell + step}
        for step in (0, 100)
        for cell, (swept, seed) in enumerate(cells)
    ]


def drawn(records):
    axes = Figure().subplots()
    return axes, {entry.get_label(): entry for entry in draw_cells(axes, records)}


def look(line):
    return to_hex(line.get_color()), line.get_linestyle(), line.get_marker()


@pytest.mark.parametrize(
    ("values", "seeds", "label"),
    [(1, 3, "cell 2: seed 2"), (1, 20, "cell 2: seed 2"), (12, 1, "cell 2: tau=3")],
)
def test_each_cell_has_its_own_look_and_entry(values, seeds, label):
    _, entries = drawn(sweep(values, seeds))
    assert len({look(entry) for entry in entries.values()}) == values * seeds
    assert entries[label].get_xydata().tolist() == [[0, 2], [100, 102]]


def test_settings_have_colours_and_seeds_have_markers():
    axes, entries = drawn(sweep(2, 3))
    assert entries["cells 3-5: tau=2"].get_ydata().tolist() == [4, 104]
    (line,) = (line for line in axes.lines if line.get_ydata()[0] == 5)
    assert line.get_color() == entries["cells 3-5: tau=2"].get_color()
    assert line.get_marker() == entries["seed 2"].get_marker()
    assert len({look(line) for line in axes.lines}) == len(axes.lines) == 8


def test_of_many_cells_the_best_are_named_and_all_are_drawn():
    records = sweep(30, 4)
    records += [x | {"step": 150, "eval_return": None, "failed": "NaN"} for x in records[-4:]]
    axes, entries = drawn(records)
    named = [label.split("=")[1] for label in entries if label.startswith("cells")]
    assert named == [str(tau) for tau in range(29, 19, -1)]
    assert any(label.startswith("80 other cells") for label in entries)
    assert sum(len(lines.get_segments()) for lines in axes.collections) == 120


def test_a_failed_cell_says_so_and_the_legend_is_inside_the_picture():
    records = sweep(1, 2)
    records[1] |= {"eval_return": None, "failed": "NaN"}
    assert list(drawn(records[:3])[1]) == ["cell 0: seed 0", "cell 1: seed 1 (failed)"]
    pixels = np.asarray(Image.open(io.BytesIO(draw_curve(records[:3], "title", "steps"))))
    assert pixels.shape[1] > 7 * 120
    assert (pixels[:, -3:] == 255).all()
