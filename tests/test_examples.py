"""The scripts and the docs' code run as written."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import maqac
from maqac import settings
from maqac.defaults import recipes
from maqac.learners import ALGORITHMS
from tests.di_engine import Recording

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, blocks in CODE.items() if blocks])
def test_the_python_blocks_of_a_page_run_in_order(name):
    np.savez("weights.npz", **Recording("networks", "reparameterization_twin_l1").under("params"))
    namespace = {"__name__": "__main__"}
    exec(compile("\n".join(CODE[name]), name, "exec"), namespace)
    assert {"maqac", "envs"} & set(namespace)
    if name == "own-method.md":
        assert "gentle penalty=0.1" in next(Path("reports").glob("*/iqm.csv")).read_text()


def test_the_docs_list_every_setting_with_its_default():
    # An exported file has an input with the name of a setting.
    pages = "".join(page.read_text("utf-8") for page in PAGES if page.name != "deployment.md")
    for key, owner in {"trainer": maqac.Trainer, **ALGORITHMS}.items():
        for name, field in settings.declared(owner).items():
            cell = re.search(rf"^\| `{name}` \| (.*?) \|.*\|$", pages, re.M)[1].split("; ")
            own = [part for part in cell if key in part] or cell
            assert own[0].split(" for ")[0] == str(field.default), (key, name)


def test_the_docs_list_the_tuned_settings():
    page = (ROOT / "docs" / "tuned-settings.md").read_text("utf-8")
    tables = re.findall(r"\| Tasks \| Settings \|\n(.*?)\n\n", page, re.S)
    names = ["", "_FOR_SOFT", "_CONTINUOUS", "_FOR_VALUES", "_ON_POLICY"]
    names += ["_FOR_GAIL", "_WITH_MEMORY"]
    for table, name in zip(tables, names, strict=True):
        tuned, rows = (
            getattr(recipes, f"TUNED{name}"),
            re.findall(r"^\| (`.*?`) \| (.*)", table, re.M),
        )
        listed = {
            task: dict(re.findall(r"`(\w+)=(.*?)`", row))
            for tasks, row in rows
            for task in re.findall("`(.*?)`", tasks)
        }
        assert listed == {task: {k: str(v) for k, v in x.items()} for task, x in tuned.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "arguments", "seeds"), [("train.py", [], 1), ("sweep_seeds.py", ["--seeds", "2"], 2)]
)
def test_a_script_trains_and_reports(script, arguments, seeds, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, "--rounds", "2", "--iterations", "5", *arguments])
    runpy.run_path(str(ROOT / "scripts" / script), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    returns = [re.findall(r"-?\d+\.\d", line.split("critic")[0]) for line in lines]
    assert [len(returns[0]), len(set(returns[1]))] == [seeds, seeds]
    assert returns[0] != returns[1]
