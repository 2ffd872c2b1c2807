"""The `maqac` command.

Exit status: 0 for success, 1 for a run that failed, 2 for a mistake in the command, and 130
after Ctrl-C.
"""

import io
import sys
import time
import traceback
from collections.abc import Sequence

from maqac.cli import ctrl_c


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return the exit status.

    Without `argv` it is the process's own command line, and Ctrl-C ends the process.
    """
    started = time.monotonic()  # before JAX loads: `--minutes` covers the whole process
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold any character
    watcher = ctrl_c.Watcher() if argv is None and ctrl_c.Watcher.is_possible() else None
    try:
        try:
            _carry_out(sys.argv[1:] if argv is None else argv, started)
        except BaseException as error:
            if watcher:
                watcher.end_if_cause_of(error)
            raise
    except ValueError as error:
        return _report(error, 2, _users_line(error))
    except (FloatingPointError, OSError) as error:
        return _report(error, 1)
    except RuntimeError as error:
        from maqac_envs import HostEnvError

        if not isinstance(error, HostEnvError):
            raise
        for note in getattr(error, "__notes__", []):  # the env's own traceback
            print(note, file=sys.stderr)
        return _report(error, 1)
    except KeyboardInterrupt:
        return ctrl_c.STATUS
    return 0


def _carry_out(words: Sequence[str], started: float) -> None:
    from maqac.cli.parser import make_parser

    arguments = vars(make_parser(words).parse_args(words))
    arguments.pop("command")(arguments, started)


def _users_line(error: Exception) -> str:
    """Where the error passed through a learner or an env of the user's, if it did."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        path, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if not module.startswith("maqac") and not path.startswith(
            (sys.prefix, sys.base_prefix, "<")
        ):
            return f" (at {path}, line {line})"
    return ""


def _report(error: Exception, status: int, where: str = "") -> int:
    print(f"maqac: error: {' '.join(str(error).splitlines())}{where}", file=sys.stderr)
    return status
