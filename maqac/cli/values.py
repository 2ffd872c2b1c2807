"""Read the values of flags."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from maqac.runs.config.files import parse_json
from maqac_envs.plugins import is_import_path


def integer(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    value = float(text)
    if not value.is_integer():
        raise ValueError(text)
    return int(value)


def json_or_text(text: str) -> Any:
    try:
        return parse_json(text)
    except json.JSONDecodeError:
        return text
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def code_name(text: str) -> str:
    """A name or `module:attr`, whose module may import its neighbours long after it has loaded."""
    if is_import_path(text) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return text


def env_option(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is JSON or else plain text."""
    name, equals, value = text.partition("=")
    if not equals or name in ("id", "engine"):
        raise argparse.ArgumentTypeError(
            f"expected one of the task's options as NAME=VALUE, like agent_obsk=2, not {text!r}"
        )
    return name, json_or_text(value)


def add_env_option(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--env-option",
        metavar="NAME=VALUE",
        type=env_option,
        action="append",
        default=[],
        help=f"{help}; may be repeated",
    )


def swept_setting(text: str) -> tuple[str, list[Any]]:
    """NAME=V1,V2. Text is left for the sweep to refuse, since it knows why."""
    name, _, values = text.partition("=")
    parts = values.split(",")
    if not all(parts):
        raise argparse.ArgumentTypeError(
            f"expected a setting and its values, like tau=0.01,0.05, not {text!r}"
        )
    try:
        return name.replace("-", "_"), [float(part) for part in parts]
    except ValueError:
        return name.replace("-", "_"), [json_or_text(part.lower()) for part in parts]
