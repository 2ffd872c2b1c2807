"""Scripts that differ in one way, which must change the fingerprint of `made`, or must not."""

import os
import textwrap
from pathlib import Path

import gymnasium
import pytest

from maqac_envs.fingerprints import fingerprint

HEAD = """
import argparse, collections, dataclasses, functools, logging, os, random, time, uuid
import gymnasium, jax, numpy as np
from pathlib import Path
"""
# X is 1 or 2. It is also in the variable PAY of the environment, and in the file pay.json.
UNLIKE = {
    "beside random numbers": """
        class Maze:
            def __init__(self, size):
                self.walls, self.cells = jax.random.key(0), size * size
        made = Maze(X)""",
    "beside a clock": """
        class Maze:
            def __init__(self, size):
                self.time = 0
                self.born = time.time()
                self.cells = size * size
        made = Maze(X)""",
    "renamed in an outside env": """
        class Dial(gymnasium.Env):
            def __init__(self, gravity):
                self.g = gravity
            def step(self, action):
                self.g += 1
        made = Dial(int(os.environ["PAY"]))""",
    "registered": """
        class Dial(gymnasium.Env):
            action_space = observation_space = gymnasium.spaces.Discrete(2)
            def __init__(self, **options):
                self.configure(options)
            def configure(self, options):
                self.options = options
        gymnasium.register("Fingerprinted-v0", Dial, kwargs={"pay": X})
        made = gymnasium.make("Fingerprinted-v0")""",
    "a file that is read": 'made = lambda: open("pay.json").read()',
    "a private table": """
        class Maze:
            _GOALS = (X, 0)
        made = Maze()""",
    "a private dict": """
        class Maze:
            _PAY = {"goal": X}
        made = Maze()""",
    "a private property": """
        class Maze:
            @property
            def _pay(self):
                return X
        made = Maze()""",
    "a private slot": """
        class Maze:
            __slots__ = ("_cells",)
            def __init__(self, size):
                self._cells = size * size
        made = Maze(X)""",
    "a private attribute over a default": """
        class Maze:
            _cells = 0
            def __init__(self, size):
                self._cells = size * size
        made = Maze(X)""",
    "a special method": """
        class Maze:
            def __getitem__(self, at):
                return X
        made = Maze()""",
    "a built-in method": "made = {0: X}.get",
    "a cached function": "made = functools.cache(lambda: X)",
    "a vectorised function": "made = np.vectorize(lambda a: a * X)",
    "an option": "made = argparse.Namespace(pay=X)",
    "a named tuple": 'made = collections.namedtuple("Options", "pay")(X)',
    "a frozen record": """
        @dataclasses.dataclass(frozen=True, slots=True)
        class Options:
            pay: float = X
        options = Options()
        made = lambda: options.pay""",
    "indentation": """
        def made(a):
            if a:
                print(1)
            {}print(2)
            print(3)
            print(4)""",
}
ALIKE = {
    "clocks and names": """
        class Maze:
            def __init__(self):
                now = time.perf_counter_ns()
                self.born, self.name = now, f"maze-{uuid.uuid4()}"
        made = Maze()""",
    "a random start in an outside env": """
        class Dial(gymnasium.Env):
            def __init__(self, scale):
                self.goal = scale * self.np_random.uniform()
        made = Dial(1)""",
    "the seed among all options": 'made = argparse.Namespace(pay=1, seed=X, out="runs/X")',
    "the place of a log": """
        class Dial(gymnasium.Env):
            def __init__(self, log_file):
                self.log_file = log_file
        video_dir = "videos/X"
        made = Dial("pay.json"), lambda: video_dir""",
    "a file that is written": 'made = lambda: open("pay.json", "a").write("1")',
    "a file that a path writes": 'PAY = Path("pay.json"); made = lambda: PAY.write_text("1")',
    "a private cache": """
        class Maze:
            _cache = {}
            def walls(self, size):
                self._cache[size] = size
        Maze().walls(X)
        made = Maze()""",
    "a logger": """
        log = logging.getLogger("maze")
        logging.getLogger(f"other{X}")
        made = lambda: log.info("made")""",
    "line breaks": """
        def made(a, b):
            c = max(a,{} b)
            while c:
                c -= 1
            return c""",
    "a class within a function": """
        {}def made():
            class Maze:
                pay = 1
            return Maze""",
}
LAYOUTS = {
    "indentation": "    ",
    "line breaks": "\n",
    "a class within a function": "\n",
}


@pytest.fixture
def found(monkeypatch):
    def of(name, script, x):
        monkeypatch.setitem(os.environ, "PAY", str(x))
        monkeypatch.setattr(gymnasium.envs.registration, "registry", {})
        Path("pay.json").write_text(str(x))
        script = textwrap.dedent(script).replace("X", str(x))
        if name in LAYOUTS:
            script = script.format(LAYOUTS[name] * (x - 1))
        exec(HEAD + script, scope := {"__name__": "__main__"})
        return fingerprint(scope["made"])

    return of


@pytest.mark.parametrize("name", UNLIKE)
def test_unlike(name, found):
    first, again, other = (found(name, UNLIKE[name], x) for x in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("name", ALIKE)
def test_alike(name, found):
    assert found(name, ALIKE[name], 1) == found(name, ALIKE[name], 2)
