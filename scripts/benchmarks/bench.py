"""Start the processes that are timed, and hold what they found."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


@dataclasses.dataclass(frozen=True)
class Result:
    name: str
    ours: float | None = None
    theirs: float | None = None
    at_least: float | None = None  # the target for the ratio; without `theirs`, for `ours`
    at_most: float | None = None
    note: str = ""  # why it has no outcome
    details: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        return self.ours / self.theirs if self.ours is not None and self.theirs else None

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"at least {self.at_least:,g}"
        return "" if self.at_most is None else f"at most {self.at_most:,g}"

    @property
    def met(self) -> bool | None:
        value = self.ours if self.theirs is None else self.ratio
        if not self.target or self.note:
            return None
        if value is None:
            return False
        return value >= self.at_least if self.at_most is None else value <= self.at_most


@dataclasses.dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_bytes: int


@dataclasses.dataclass(frozen=True)
class Bench:
    out: Path
    peers: Path
    scale: float

    def ours(
        self,
        worker: str,
        *arguments: Any,
        cache: Path | None = None,
        script: str = "workers.py",
        timeout: float = threading.TIMEOUT_MAX,
    ) -> Any:
        """The result of a function in `script`."""
        command = sys.executable, _HERE / script, worker, json.dumps(arguments)
        return json.loads(self._run(command, cache, timeout).output.splitlines()[-1])

    def peer(self, venv: str, script: str, *arguments: Any) -> Any:
        return self.run_peer(venv, script, *arguments)[0]

    def run_peer(self, venv: str, script: str, *arguments: Any) -> tuple[Any, Finished]:
        finished = self._run((self._python(venv), _HERE / f"peer_{script}.py", *arguments), None)
        return json.loads(finished.output.splitlines()[-1]), finished

    def missing(self, venv: str) -> str:
        """A note if that peer is not installed."""
        is_there = self._python(venv).exists()
        return "" if is_there else f"skipped: no {venv} venv; run scripts/install_peers.sh"

    def train(
        self, name: str, *flags: Any, cache: Path | None = None
    ) -> tuple[list[dict[str, Any]], Finished]:
        """`maqac train`, by default with nothing cached, and the lines of its metrics."""
        folder = self.out / name
        command = sys.executable, "-m", "maqac", "train", "--out", folder, *flags
        finished = self._run(command, cache)
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines], finished

    def evaluate(self, name: str, episodes: int) -> dict[str, Any]:
        """What `maqac eval` says of the run that `train` made under this name."""
        command = sys.executable, "-m", "maqac", "eval", self.out / name
        finished = self._run((*command, "--episodes", episodes, "--json"), None)
        return json.loads(finished.output.splitlines()[-1])

    def _python(self, venv: str) -> Path:
        return self.peers / venv / "bin" / "python"

    def _run(
        self, command: tuple[Any, ...], cache: Path | None, timeout: float = threading.TIMEOUT_MAX
    ) -> Finished:
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as errors:
            variables = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
            variables |= {"XDG_CACHE_HOME": str(cache or scratch), "WANDB_MODE": "disabled"}
            variables["JAX_TRACEBACK_FILTERING"] = "off"  # so that an error is the last line
            start = time.monotonic()
            with subprocess.Popen(
                list(map(str, command)),
                cwd=scratch,
                env=variables,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            ) as process:
                (alarm := threading.Timer(timeout, process.kill)).start()
                try:
                    output = process.stdout.read()
                finally:
                    alarm.cancel()
                _, status, usage = os.wait4(process.pid, 0)  # `wait` would not give its memory
            seconds = time.monotonic() - start
            if status and seconds >= timeout:
                raise ChildProcessError("the time ran out")
            if status:
                errors.seek(0)
                last = errors.read().strip().rpartition("\n")[2]
                raise ChildProcessError(last or f"exit status {os.waitstatus_to_exitcode(status)}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Finished(output, seconds, usage.ru_maxrss * unit)
