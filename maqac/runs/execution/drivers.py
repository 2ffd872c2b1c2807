"""Choose the programs that suit a plan's device and env."""

import jax

from maqac.runs.execution.host_envs import Hosted, ScoredOnHost
from maqac.runs.execution.programs import Programs
from maqac.runs.execution.two_threads import Overlapped
from maqac.runs.plan import Plan
from maqac_envs.cores import usable_cores
from maqac_envs.hosted.env import host_of


def make_programs(plan: Plan) -> Programs:
    collects = plan.trainer.experience.steps > 0
    if host_of(plan.trainer.env):
        return (Hosted if collects else ScoredOnHost)(plan)
    is_one_cpu = jax.default_backend() == "cpu" and plan.devices == 1
    # On one core nothing can overlap, and one program is faster than many calls.
    overlaps = is_one_cpu and collects and usable_cores() > 1
    return (Overlapped if overlaps else Programs)(plan)
