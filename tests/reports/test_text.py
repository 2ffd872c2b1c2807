"""A name stays text, in a spreadsheet, a figure and a terminal."""

import csv
import json
from pathlib import Path

import matplotlib
import pytest
from matplotlib import font_manager
from rich.cells import cell_len

import maqac
from maqac.reports import plots
from maqac.reports.curves import make_curves
from maqac.reports.summary import summarize
from maqac.reports.text import describe
from maqac.runs.logging.curve import draw_curve
from tests.reports.folders import study_of, write_run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def no_system_fonts(monkeypatch):
    fonts = font_manager.fontManager
    own = [font for font in fonts.ttflist if font.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(fonts, "ttflist", own)


def test_no_cell_is_a_formula_and_folders_stay_paths(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda *arguments: None)
    monkeypatch.setattr(plots, "encode", lambda *arguments: b"")
    write_run("=1+1", [-2, -1], env="@task", algo="+a\r=b")
    write_run("1e-3", [-2, "=failed"], env="@task", algo=" -c")
    summary = maqac.report("=1+1", "1e-3", out="out")
    tables = {}
    for path in Path("out").glob("*.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            tables[path.stem] = list(csv.DictReader(file))
    columns = "task", "method", "folder", "value", "failed"
    assert sorted([row[name] for name in columns] for row in tables["scores"]) == [
        ["'@task", "' -c", "./1e-3", "-2", "'=failed"],
        ["'@task", "'+a\\r=b", "./=1+1", "-1", ""],
    ]
    assert len(tables) == 5
    for rows in tables.values():
        names = {row[name] for row in rows for name in ("task", "method", "over") if name in row}
        assert {name[0] for name in names} == {"'"}
    assert {row["method"] for row in summary["per_task"]} == {"+a\r=b", " -c"}


def test_figures_show_names_literally_and_tell_them_apart_without_a_font(no_system_fonts, capsys):
    names = ["$\\frac{$ 100%", "_hidden", "の", "日", "本"]  # one of Matplotlib's fonts has の
    for index, name in enumerate(names):
        write_run(f"runs/{index}", env="$\\x$ 日", algo=name)
    study, _ = study_of()
    with matplotlib.rc_context({"text.usetex": True}):
        figure = plots.draw(study, make_curves(study), "step")
    labels = [*figure.legends[0].get_texts(), figure.axes[0].title]
    assert {x.get_text() for x in labels} == {*names[:3], "\\u65e5", "\\u672c", "$\\x$ \\u65e5"}
    assert not any(label.get_usetex() for label in labels)

    maqac.report("runs", out="out")
    (warning,) = json.loads(Path("out/summary.json").read_text())["warnings"]
    assert "no font with 日本" in warning
    assert capsys.readouterr().err == f"maqac: warning: {warning}\n"


def test_a_runs_curve_has_its_title_in_any_script(no_system_fonts):
    records = [{"cell": 0, "seed": 0, "sweep": {"率": 1}, "step": 1, "eval_return": 0}]
    assert draw_curve(records, "$\\x$ 日", "steps") != draw_curve(records, "$\\x$ 本", "steps")


def test_a_table_lines_up_and_holds_no_control_character():
    for index, name in enumerate(["日本語", "a\n\x1b[2J"]):
        write_run(f"runs/{index}", algo=name)
    first, second = describe(summarize(study_of()[0])).splitlines()[2:4]
    assert "a\\n\\x1b[2J" in first + second
    assert cell_len(first) == cell_len(second)
