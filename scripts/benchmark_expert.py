"""Time `maqac expert` as a whole process, and a step of the env, as the recording grows."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENVS, STEPS = 16, 200

# Other processes do the work: a child's peak memory counts its parent's at the moment it starts.
WRITE = """
import dataclasses, sys
from maqac_envs.traffic.synthetic.recordings import synthetic_recording
from maqac_envs.traffic.reading.track_files import write_recording
rows, tracks = int(sys.argv[2]), []
recording = synthetic_recording(seconds=30 + rows / 150, noise=1)  # more than enough
for track in sorted(recording.tracks, key=lambda track: track.first_frame):
    if rows > 0:
        tracks.append(track)
        rows -= len(track.position)
write_recording(dataclasses.replace(recording, tracks=tuple(tracks)), sys.argv[1])
"""
STEP = f"""
import sys, timeit, jax
from maqac import envs, rollout
env, key = envs.make("traffic", recordings=sys.argv[1], slots=40), jax.random.key(0)
def policy(key, obs):
    return 0.1 * obs.agent_state.mean(axis=1, keepdims=True)
run = jax.jit(lambda key: rollout.evaluate(key, env, policy, episodes={ENVS}))
print(min(timeit.repeat(lambda: jax.block_until_ready(run(key)), number=1, repeat=3)))
"""


def python(*arguments: object) -> tuple[str, float, float]:
    """The output, the seconds and the peak megabytes of a new interpreter."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return output, time.perf_counter() - start, usage.ru_maxrss * unit / 1e6


def measure(rows: int, step: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        tracks, out = Path(folder, "vehicle_tracks_000.csv"), Path(folder, "expert_data")
        python("-c", WRITE, tracks, rows)
        line, seconds, megabytes = python("-m", "maqac", "expert", tracks, "--out", out, "--json")
        summary = json.loads(line)
        cells = [
            f"{summary['recorded_rows']:,}",
            f"{summary['vehicles']:,}",
            f"{seconds:.1f}",
            f"{megabytes:,.0f}",
            f"{Path(summary['entry']).stat().st_size / 1e6:.0f}",
            f"{summary['max_deviation_m']:.2f}",
            f"{summary['action_std']:.2f}",
            f"{float(python('-c', STEP, out)[0]) / (ENVS * STEPS) * 1e6:.0f}" if step else "-",
        ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[4_500, 45_000, 450_000])
    parser.add_argument("--step", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    print(
        "| Rows | Vehicles | Seconds | Peak MB | Entry, MB | Deviation, m | Action s.d. "
        "| µs per env step |\n|---|---|---|---|---|---|---|---|"
    )
    for rows in options.rows:
        print(measure(rows, options.step), flush=True)
