from pathlib import Path

import pytest

SCRIPT = """
import jax
from maqac.runs.execution.compilation import use_cache
use_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.jit(lambda x: x + 1)(1))
"""


@pytest.mark.parametrize(
    ("variables", "filled"),
    [
        ({}, {"home/maqac/jax"}),
        ({"JAX_COMPILATION_CACHE_DIR": "own"}, {"own"}),
        ({"JAX_ENABLE_COMPILATION_CACHE": "false"}, set()),
        ({"XDG_CACHE_HOME": "a-file"}, set()),
    ],
)
def test_the_cache_yields_to_the_users_own_and_to_a_folder_it_cannot_make(
    python, monkeypatch, variables, filled
):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    Path("a-file").touch()
    assert python("-c", SCRIPT, **{"XDG_CACHE_HOME": "home"} | variables) == "2\n"
    assert {str(path.parent) for path in Path().rglob("*-cache")} == filled
