"""What `maqac eval` says of a driver, beside the baselines."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax import Array

from maqac_envs.capabilities import Actor, Report
from maqac_envs.traffic.scoring import each_car
from maqac_envs.traffic.scoring import episodes as whole_episodes
from maqac_envs.traffic.scoring.tally import summarize
from maqac_envs.types import Env

# Each score's heading and format, in the order of the columns.
_OUTCOMES = {
    "completed": ("Completed", "{:.1%}"),
    "collided": ("Collided", "{:.1%}"),
    "timed_out": ("Timed out", "{:.1%}"),
}
_FIGURES = {
    "distance_m": ("Distance, m", "{:.1f}"),
    "rmse_10s_m": ("RMSE at 10 s, m", "{:.2f}"),
}
_STYLE = {
    "speed_m_s": ("Speed, m/s", "{:.2f}"),
    "speed_error_m_s": ("Speed error, m/s", "{:.2f}"),
    "acceleration_jsd": ("Acceleration JSD", "{:.3f}"),
}
_IN_EPISODES = _OUTCOMES | {
    "success": ("Success", "{:.1%}"),
    "rmse_10s_m": ("RMSE, 10 s", "{:.2f} m"),
    "acceleration_jsd": ("Accel. JSD", "{:.3f}"),
}


def over_episodes(key: Array, env: Env, actor: Actor, *, episodes: int, baselines: bool) -> Report:
    def score(driver: Actor | str) -> dict[str, float]:
        return whole_episodes.score(key, env, driver, episodes=episodes, outcomes=True)

    own = score(actor)
    others = {name: score(name) for name in whole_episodes.BASELINES if baselines}
    lines = _table({"policy": own} | others, _IN_EPISODES)
    if math.isnan(own["rmse_10s_m"]):
        lines.append("n/a: no car was recorded for 10 s within an episode")
    lines.append("\nSuccess also counts cars that were still on the road when their episode ended.")
    lines.append("Add --each-car to drive every car to its end.")
    return Report(own | {"baselines": others}, "\n".join(lines))


def each_car_once(
    key: Array, env: Env, actor: Actor, *, baselines: bool
) -> tuple[Report, Array, Array]:
    """The report, and each drive's return and length."""
    test, names = each_car.EachCar(env), each_car.BASELINES if baselines else ()
    drive, baseline = jax.jit(lambda key: test.drive(key, actor)), jax.jit(test.baseline)
    drive.trace(key)  # a mistake need not wait for the baselines
    background = ThreadPoolExecutor(1)
    playing = background.submit(lambda: [summarize(baseline(n)) for n in range(len(names))])
    background.shutdown(wait=False)
    tally = jax.device_get(drive(key))
    own, others = summarize(tally), dict(zip(names, playing.result(), strict=True))

    parked = f"; left out, as they never moved: {test.left_out:,}" if test.left_out else ""
    limit = test.drives.max_steps
    lines = [f"Cars driven, each for at most {limit:,} steps: {own['cars']:,}{parked}"]
    for columns in (_OUTCOMES, _FIGURES, _STYLE):  # so that the intervals fit in 80 columns
        lines += _table({"policy": own} | others, columns)
    lines.append("\nIn brackets are 95% intervals over the cars.")
    if math.isnan(own["rmse_10s_m"]):
        lines.append("n/a: no car was recorded for 10 s")
    scores = own | {"left_out": test.left_out, "baselines": others}
    return Report(scores, "\n".join(lines)), tally.returns, tally.steps


def _table(drivers: dict[str, dict[str, Any]], columns: dict[str, tuple[str, str]]) -> list[str]:
    rows = [["Driver", *(heading for heading, _ in columns.values())]]
    for name, scores in drivers.items():
        cells = (_cell(scores, key, form) for key, (_, form) in columns.items())
        rows.append([name.replace("_", " "), *cells])
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, row, others)]) for name, *row in rows)
    return ["", *lines]


def _cell(scores: dict[str, Any], key: str, form: str) -> str:
    if math.isnan(scores[key]):
        return "n/a"
    ends = [*scores["intervals"][key].values()] if "intervals" in scores else [math.nan]
    shown = ", ".join(form.format(end).removesuffix("%") for end in ends)
    return form.format(scores[key]) + ("" if math.isnan(ends[0]) else f" [{shown}]")
