"""The two examples reach their goals."""

import re
import runpy
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[3] / "scripts"


@pytest.fixture
def run(monkeypatch, capsys):
    def start(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(SCRIPTS / script), run_name="__main__")
        return capsys.readouterr().out

    return start


def test_mppi_swings_the_pendulum_up_and_holds_it(run):
    angles = [float(x) for x in re.findall(r"([\d.]+) degrees", run("mppi_pendulum.py"))]
    assert angles[0] > 90
    assert max(angles[-3:]) < 10


def test_gradient_descent_recovers_the_mass(run):
    masses = re.findall(r"([\d.]+) kg", run("identify_mass.py", "--mass", "3.2"))
    assert float(masses[0]) < 1.2
    assert float(masses[-1]) == pytest.approx(3.2, rel=0.01)
