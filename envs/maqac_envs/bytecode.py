"""What a function does and reads, from its instructions, without what depends on their layout."""

import bisect
import dis
import types
from collections.abc import Iterable
from typing import Any

Step = tuple[str, Any]  # an instruction's name and its argument

CONSTANT = "constant"  # stands for every instruction that loads one
ARGUMENT = "(argument)"  # among the `origins`, stands for every argument but `self`

_BOOKKEEPING = {"RESUME", "PUSH_NULL", "PRECALL", "COPY_FREE_VARS", "NOP", "EXTENDED_ARG"}
_LOCALS = ("LOAD_FAST", "LOAD_DEREF")


def steps(code: types.CodeType) -> list[Step]:
    written = [x for x in dis.get_instructions(code) if x.opname not in _BOOKKEEPING]
    found: list[Step] = []
    starts = []  # of the instructions in `found`
    for step in written:
        action, value = step.opname, step.argval
        starts.append(len(found))
        if action.count("_FAST") == 2:  # Python 3.13 joins two instructions that share a line
            second = "STORE_FAST" if action.endswith("STORE_FAST") else "LOAD_FAST"
            found += [(f"{action.partition('_')[0]}_FAST", value[0]), (second, value[1])]
        elif step.opcode in dis.hasconst:
            found.append((CONSTANT, code.co_consts[step.arg or 0]))
        elif action == "STORE_NAME" and value in ("__firstlineno__", "__doc__"):
            found.pop()
        elif step.argrepr == "[]":
            found.append(("BINARY_SUBSCR", None))
        else:
            found.append((CONSTANT if action == "LOAD_SMALL_INT" else action, value))
    offsets = [step.offset for step in written]
    for step, start in zip(written, starts, strict=True):
        if step.opcode in dis.hasjrel:
            found[start] = step.opname, starts[bisect.bisect_left(offsets, step.argval)]
    return found


def assigned(codes: Iterable[types.CodeType], by: tuple[str, ...] = ("STORE_ATTR",)) -> set[str]:
    return {name for code in codes for action, name in steps(code) if action in by}


def origins(methods: Iterable[types.CodeType]) -> dict[str, set[str]]:
    """For each attribute that they set, the globals and attributes that it is computed from."""
    found: dict[str, set[str]] = {}
    for code in methods:
        own, *arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] or [""]
        variables = {name: {ARGUMENT} for name in arguments}
        read: set[str] = set()
        has_ended = False  # the statement
        for action, name in steps(code):
            if action.startswith("STORE_") or action == "POP_TOP":
                (found if action == "STORE_ATTR" else variables).setdefault(name, set()).update(
                    read
                )
                has_ended = True
            elif not action.startswith(_LOCALS) or name != own:  # as in `self.a, self.b = ...`
                read, has_ended = set() if has_ended else read, False
                if action.startswith(_LOCALS):
                    read |= variables.get(name, set())
                elif action in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
                    read |= {name, *found.get(name, ())}
    return found
