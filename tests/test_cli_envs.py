import sys

import pytest

from maqac import envs
from maqac.cli import main
from maqac.cli.tasks import JAXMARL_SIZES, measure
from maqac_envs.registry import TASKS

MAPS = ["smax-3m", "smax-3s_vs_5z", "smax-smacv2_5_units"]  # one formula gives the sizes of all


def test_the_table_is_whole_without_jaxmarl_or_compiling(capsys, monkeypatch, compilations):
    monkeypatch.setitem(sys.modules, "jaxmarl", None)
    monkeypatch.setenv("COLUMNS", "40")
    assert main(["envs"]) == 0
    assert not compilations
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    rows = dict(" ".join(line.split()).split(" ", 1) for line in lines[1 : len(TASKS) + 1])
    assert list(rows) == list(TASKS)
    assert rows["mujoco-hopper"] == "1 3 [-1, 1] 11 11 500 a"
    assert rows["mamujoco-halfcheetah-2x3"] == "2 3 [-1, 1] 12 17 1000 b"
    assert rows["smax-3m"] == "3 8 discrete 75 72 101 o"
    assert any(line.startswith("  b  engine='auto', agent_obsk=1") for line in lines)
    assert "maqac[jaxmarl]" in lines[-1]


@pytest.mark.parametrize("task", [x for x in JAXMARL_SIZES if not x.startswith("smax")] + MAPS)
def test_the_recorded_sizes_are_true(task):
    assert measure(envs.make(task)) == JAXMARL_SIZES[task]
