"""Released names and signatures must keep working, so `data/public_api.txt` only grows."""

import argparse
import dataclasses
import inspect
from pathlib import Path

import maqac
from maqac.cli.parser import make_parser
from maqac_envs.registry import TASKS

SNAPSHOT = Path(__file__).parent / "data" / "public_api.txt"


def signature(function):
    """Names, kinds and which are optional; defaults may be tuned."""
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def surface():
    for module in (
        maqac,
        maqac.envs,
        maqac.rollout,
        maqac.networks,
        maqac.settings,
        maqac.experience,
        maqac.conformance,
    ):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path + (signature(value) if callable(value) else "")
            if not inspect.isclass(value):
                continue
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            for member in sorted(set(vars(value)) - {field.name for field in fields} - {"replace"}):
                if member == "__call__" or not member.startswith("_"):
                    found = getattr(value, member)
                    yield f"{path}.{member}{signature(found) if callable(found) else ''}"
    (commands,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        yield from (f"$ maqac {name} {flag}" for flag in parser._option_string_actions)
    yield from (f"task {id}" for id in TASKS)


def test_the_public_surface_equals_its_snapshot():
    assert list(surface()) == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(surface()) + "\n")
