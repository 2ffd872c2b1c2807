"""The `maqac` command.

Exit status: 0 for success, 1 for a run that failed, 2 for a mistake in the command, and 130
after Ctrl-C.
"""

import sys
import time
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return the exit status."""
    started = time.monotonic()  # before JAX loads: `--minutes` covers the whole process
    try:
        from maqac.cli.parser import make_parser

        words = sys.argv[1:] if argv is None else argv
        arguments = vars(make_parser(words).parse_args(words))
        arguments.pop("command")(arguments, started)
    except ValueError as error:
        return _report(error, 2)
    except (FloatingPointError, OSError) as error:
        return _report(error, 1)
    except KeyboardInterrupt:
        return 130
    return 0


def _report(error: Exception, status: int) -> int:
    print(f"maqac: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
    return status
