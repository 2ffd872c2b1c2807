"""The line with which a run says where and how it computes."""

import jax

from maqac import hardware
from maqac.networks.models import MAQAC
from maqac.runs.plan import Plan
from maqac_envs.registry import Task


def announcement(plan: Plan) -> str:
    """For example "Device: NVIDIA H100 (gpu); engine: mjx; preset: accelerator, 1,024 envs"."""
    env, device = plan.trainer.env, jax.local_devices()[0]
    kind = device.device_kind
    kind += "" if kind == device.platform else f" ({device.platform})"
    kind = kind if plan.devices == 1 else f"{plan.devices} x {kind}"
    kind += f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    engine = env.options.get("engine", "none") if isinstance(env, Task) else "your env's own"
    if engine != "c" and plan.scores_on_host:
        engine += ", evaluated on c"
    envs = "" if plan.trainer.algorithm._offline else f", {plan.trainer.num_envs:,} envs"
    parts = [f"Device: {kind}", f"engine: {engine}", f"preset: {plan.preset}{envs}"]
    parts += [f"precision: {_precision(plan)}", *(["deterministic"] * plan.deterministic)]
    return "; ".join(parts)


def _precision(plan: Plan) -> str:
    algorithm = plan.trainer.algorithm
    model = getattr(algorithm, "model", None)
    if not isinstance(model, MAQAC | None) or not hasattr(algorithm, "model"):  # the user's code
        chosen: str | None = jax.config.values["jax_default_matmul_precision"]
        rounded = {"cpu": "float32", "tpu": "bfloat16"}.get(jax.default_backend(), "tensorfloat32")
        return chosen or f"JAX's default, {rounded}"
    precision: str = getattr(model or algorithm, "precision", "float32")
    if precision == "bfloat16" and not hardware.has_bfloat16():
        return "bfloat16, which this device only imitates"
    return precision
