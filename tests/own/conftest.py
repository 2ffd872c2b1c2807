import sys
from pathlib import Path

import pytest

from maqac.learners import registry
from maqac_envs import registry as env_registry
from tests.own.project import SOURCE


@pytest.fixture(autouse=True)
def project(in_empty_folder, monkeypatch):
    """A user's module `mine` in the working folder, neither imported nor registered."""
    monkeypatch.setattr(registry, "_REGISTERED", {})
    monkeypatch.setattr(env_registry, "_REGISTERED", {})
    monkeypatch.setattr(sys, "path", [part for part in sys.path if part])
    Path("mine.py").write_text(SOURCE)
    yield
    for name in ("mine", "other"):
        sys.modules.pop(name, None)
