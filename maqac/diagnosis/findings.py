"""What a check reports."""

from typing import Any, Literal

Status = Literal["passed", "warning", "skipped", "failed"]
Finding = dict[str, Any]  # an entry of the report's `checks`


def finding(name: str, status: Status, message: str, **figures: float) -> Finding:
    return {"name": name, "status": status, "ok": status != "failed", "message": message, **figures}
