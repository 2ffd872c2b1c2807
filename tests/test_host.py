"""maqac leaves the process that imports it as it found it."""

SCRIPT = """
import asyncio, builtins, logging, os, pathlib, signal, sys, threading, warnings
import jax, numpy
from jax._src.interpreters import ad, batching, mlir

# What these do to a process as they load is their own affair.
import chex, flax.linen, gymnasium, matplotlib.figure, mujoco, optax, scipy.stats
jax.devices()


def host():
    rules = {"lowering": mlir._lowerings, "jvp": ad.primitive_jvps}
    rules |= {"batching": batching.fancy_primitive_batchers, **mlir._platform_specific_lowerings}
    found = {
        (kind, primitive.name, id(primitive)): rule
        for kind, table in rules.items()
        for primitive, rule in table.items()
    }
    owners = [builtins, jax, jax.lax, jax.numpy, jax.random, mujoco, optax]
    for owner in owners:
        found |= {(owner.__name__, name): x for name, x in vars(owner).items() if callable(x)}
    for name in ("excepthook", "unraisablehook", "displayhook", "stdout", "stderr", "__stdout__"):
        found["sys", name] = getattr(sys, name)
    for logger in map(logging.getLogger, ("", "absl", "jax")):
        found["logger", logger.name] = logger.level, list(logger.filters), list(logger.handlers)
    return found | {
        "threading.excepthook": threading.excepthook,
        "signals": list(map(signal.getsignal, signal.Signals)),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "jax.config": dict(jax.config.values),
        "numpy": (numpy.geterr(), numpy.get_printoptions()),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "environment": dict(os.environ),
        "folders": (os.getcwd(), list(sys.path)),
    }


def require_unchanged(moment):
    now = host()
    changed = {name: (x, now.get(name)) for name, x in before.items() if now.get(name) != x}
    assert not changed, (moment, changed)


before = host()
import maqac
require_unchanged("import")

from tests.probes import SMALL, Probe
from tests.trivial import Trivial
maqac.train(Probe(), Trivial(), out="run", steps=80, eval_episodes=1, **SMALL)
require_unchanged("train")

for path in pathlib.Path("run").glob("**/*.zip"):
    path.write_bytes(b"")
try:
    maqac.load("run", algorithm=Trivial())
except ValueError as error:
    print(error)
require_unchanged("a failed load")
"""


def test_importing_training_and_failing_change_no_hook_rule_or_setting(python):
    printed = python("-c", SCRIPT)
    assert "is damaged" in printed
    assert "Traceback" not in printed
