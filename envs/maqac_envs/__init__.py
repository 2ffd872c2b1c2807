"""Environments as pure functions. Users import these names from `maqac.envs`."""

from maqac_envs.adapters.gymnasium import to_gymnasium
from maqac_envs.adapters.jaxmarl import from_jaxmarl
from maqac_envs.adapters.pettingzoo import to_pettingzoo
from maqac_envs.checker import check
from maqac_envs.entities import Entities
from maqac_envs.hosted.errors import HostEnvError
from maqac_envs.hosted.tasks import from_gymnasium, from_pettingzoo
from maqac_envs.mujoco.base import Robot
from maqac_envs.mujoco.split import Split
from maqac_envs.registry import make, register
from maqac_envs.sampling import random_action
from maqac_envs.traffic.reading.reader import read_recordings
from maqac_envs.traffic.recording import Recording, Track
from maqac_envs.traffic.synthetic.recordings import synthetic_recording
from maqac_envs.traffic.writer import write_recording
from maqac_envs.types import Env, EnvSpec, Observation, TimeStep
from maqac_envs.wrappers import ActionRepeat, ActionScale, EpisodeStatistics, TimeLimit, Wrapper

__all__ = [
    "ActionRepeat",
    "ActionScale",
    "Entities",
    "Env",
    "EnvSpec",
    "EpisodeStatistics",
    "HostEnvError",
    "Observation",
    "Recording",
    "Robot",
    "Split",
    "TimeLimit",
    "TimeStep",
    "Track",
    "Wrapper",
    "check",
    "from_gymnasium",
    "from_jaxmarl",
    "from_pettingzoo",
    "make",
    "random_action",
    "read_recordings",
    "register",
    "synthetic_recording",
    "to_gymnasium",
    "to_pettingzoo",
    "write_recording",
]
