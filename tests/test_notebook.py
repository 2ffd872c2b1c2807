"""The tour runs from top to bottom, and its learner learns."""

import json
import os
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from jupyter_client import AsyncKernelManager

ROOT = Path(__file__).parent.parent
TOUR = ROOT / "scripts" / "tour.ipynb"


def test_the_tour_is_stored_without_outputs():
    notebook = nbformat.read(TOUR, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_the_tour_runs_and_its_learner_improves(tmp_path, monkeypatch):
    path = os.pathsep.join(str(ROOT / part) for part in (".", "envs", "rollout"))
    monkeypatch.setenv("PYTHONPATH", path)
    # Neither a kernel nor a profile of the user's own may stand in for this interpreter.
    for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(TOUR, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(returns.tolist())"))
    # A socket in the working folder, where TCP would open ports.
    kernel = AsyncKernelManager(transport="ipc", ip="kernel")
    nbclient.NotebookClient(notebook, kernel, timeout=600).execute(cleanup_kc=True)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    returns = np.array(json.loads(outputs[-1].text))  # [rates, seeds, evaluations]
    untrained, trained = returns[1, :, 0], returns[1, :, -1]
    # Standing still earns about -8, and walking straight to the middle about -2.
    assert untrained.max() < -6 and trained.min() > -3.5
    assert len(set(returns.mean(axis=(1, 2)))) == 3  # each rate reaches its optimiser
