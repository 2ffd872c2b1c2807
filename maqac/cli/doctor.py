"""Check, in a few minutes, that this machine's devices, physics engines and training work."""

import argparse
import json
from typing import Any

from maqac.diagnosis import examination
from maqac.diagnosis.findings import Finding

_FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")


def run(arguments: dict[str, Any], started: float) -> None:
    def say(text: str) -> None:
        if not arguments["json"]:
            print(text, flush=True)

    versions = examination.versions()
    say(", ".join(f"{name} {version}" for name, version in versions.items()) + "\n")
    checks: list[Finding] = []
    devices: list[dict[str, Any]] = []
    for group in examination.GROUPS:
        for check in examination.examine(group):
            devices += check.pop("devices", [])
            say(f"{check['status']:8} {check['name']:16} {' '.join(check['message'].split())}")
            checks.append(check)
        if not devices:  # JAX cannot start, so every other check would say the same
            break
    failed = [check["name"] for check in checks if not check["ok"]]
    if arguments["json"]:
        report = {"ok": not failed, "devices": devices, "versions": versions, "checks": checks}
        print(json.dumps({"format_version": _FORMAT_VERSION, **report}))
    if failed:
        raise OSError(f"this machine failed these checks: {', '.join(failed)}")
    say("\nThis machine works.")
