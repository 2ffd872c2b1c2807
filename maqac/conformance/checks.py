"""Checks of behaviour. None of them knows what a learner's state holds or how it is trained."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from maqac.conformance.cues import is_tempting
from maqac.conformance.trial import Trial
from maqac.learners import Algorithm
from maqac.training.trainer import Trainer
from maqac_envs import Observation
from maqac_envs.validation import require_integer, require_known

_ENOUGH = 0.9  # of the cues, played after training


def check(
    algorithm: Algorithm, *, discrete: bool = False, steps: int = 30_000, skip: Iterable[str] = ()
) -> None:
    """Train `algorithm` on a tiny env, and raise AssertionError with every check that it fails.

    Args:
        algorithm: the learner, with the settings to check.
        discrete: whether the env's actions are discrete.
        steps: the env steps in which it must learn the task.
        skip: names in `CHECKS` that your method does not aim for.
    """
    require_integer("steps", steps)
    skipped = [skip] if isinstance(skip, str) else list(skip)
    for name in skipped:
        require_known("check", name, CHECKS)
    trial, failures = Trial(algorithm, discrete=discrete, steps=steps), []
    _require_steady_shapes(trial)
    for name in (name for name in CHECKS if name not in skipped):
        try:
            _CHECKS[name](trial)
        except AssertionError as failure:
            failures.append(f"{name}: {failure}")
    _expect(not failures, "\n  ".join([f"{type(algorithm).__name__} fails:", *failures]))


def _require_steady_shapes(trial: Trial) -> None:
    """Without this, no other check can run."""
    algorithm, learner = trial.trainer.algorithm, trial.warmed_up.learner
    before = jax.tree.map(lambda x: (x.shape, x.dtype), learner)
    after = jax.eval_shape(lambda: _first_update(trial))[0]
    _expect(
        jax.tree.map(lambda x: (x.shape, x.dtype), after) == before,
        f"{type(algorithm).__name__} fails:\n  updates: the state's shapes or types change",
    )


def _first_update(trial: Trial) -> Any:
    key, batch = jax.tree.map(lambda x: x[0], trial.drawn)
    return trial.trainer.algorithm.update(key, trial.warmed_up.learner, batch)


def _updates(trial: Trial) -> None:
    learner, metrics = trial.updated
    _expect(not _same(learner, trial.warmed_up.learner), "an update changes nothing")
    for name, value in metrics.items():
        _expect(np.isfinite(value), f"the metric {name} is {value}")


def _legal_actions(trial: Trial) -> None:
    obs, spec = trial.obs, trial.env.spec
    for explore in (False, True):
        action = np.asarray(trial.actions(trial.warmed_up, obs, explore=explore))
        when = f"with explore={explore}"
        if spec.discrete:
            is_legal = (jax.nn.one_hot(action, spec.action_size) * obs.action_mask).any(-1)
            _expect(is_legal.all(), f"{when}, it takes an action that action_mask forbids")
        else:
            _expect((np.abs(action) <= 1).all(), f"{when}, an action is outside [-1, 1]")
            _expect(not action[:, ~obs.action_mask].any(), f"{when}, a masked dimension is not 0")


def _own_observation(trial: Trial) -> None:
    obs = trial.obs
    others = obs.replace(
        agent_state=obs.agent_state.at[:, 1:].multiply(-3), global_state=-3 * obs.global_state
    )
    before, after = (trial.actions(trial.trained, x)[:, :, 0] for x in (obs, others))
    _expect(_same(before, after), "an action depends on the global state or on what others see")


def _exploration(trial: Trial) -> None:
    def varies(explore: bool) -> bool:
        draws = [trial.actions(trial.warmed_up, trial.obs, explore=explore, seed=k) for k in (0, 1)]
        return not _same(*draws)

    _expect(not varies(False), "with explore=False, an action depends on the key")
    collects = trial.trainer.experience.steps
    _expect(not collects or varies(True), "with explore=True, no action depends on the key")


def _inactive_agents(trial: Trial) -> None:
    def spoiled(x: Any) -> Any:
        if not isinstance(x, Observation):
            return x
        return x.replace(agent_state=jnp.where(x.active[..., None], x.agent_state, 1e3))

    drawn = jax.tree.map(spoiled, trial.drawn, is_leaf=lambda x: isinstance(x, Observation))
    outcome = trial.trainer.learn(trial.warmed_up.learner, drawn)
    _expect(_same(outcome, trial.updated), "an update depends on what an inactive agent sees")


def _resuming(trial: Trial) -> None:
    first, second = (jax.jit(lambda: _first_update(trial)).lower().as_text() for _ in range(2))
    _expect(first == second, "update is not pure: traced again, it is another program")
    halfway = trial.advanced(trial.warmed_up, 2)
    restored = jax.device_put(jax.device_get(halfway))
    whole, resumed = trial.advanced(trial.warmed_up, 4), trial.advanced(restored, 2)
    _expect(_same(whole, resumed), "training from a copy of the state gives another result")


def _sweeps(trial: Trial) -> None:
    def train(key: Any, algorithm: Algorithm) -> Any:
        trainer = trial.trainer.replace(algorithm=algorithm)
        return trainer.run(trainer.init(key), 1)

    def learn(algorithm: Algorithm, learner: Any, drawn: Any) -> Any:
        return trial.trainer.replace(algorithm=algorithm).learn(learner, drawn)[1]

    inputs = trial.trainer.algorithm, trial.warmed_up.learner, trial.drawn
    twice = jax.jit(lambda x: jax.tree.map(lambda y: jnp.stack([y, y]), x))(inputs)
    try:
        jax.eval_shape(jax.vmap(train), jax.random.split(trial.key), twice[0])
    except jax.errors.JAXTypeError as error:
        cause = str(error).partition("\n")[0]
        raise AssertionError(f"a seed or a float setting cannot be traced: {cause}") from error
    second = jax.tree.map(lambda x: x[1], jax.jit(jax.vmap(learn))(*twice))
    _expect(_close(second, trial.updated[1]), "under vmap, an update gives other metrics")


def _devices(trial: Trial) -> None:
    devices = jax.local_devices()[:2]
    if len(devices) < 2:
        return
    shared = trial.trainer.replace(devices=devices)
    state = shared.init(trial.key)
    drawn = shared.draw(state)
    gathered = jax.device_put((state.learner, drawn), devices[0])
    outcomes = shared.learn(state.learner, drawn), Trainer.learn(trial.trainer, *gathered)
    _expect(_close(*(x[1] for x in outcomes)), "on two devices, an update gives other metrics")


def _learning(trial: Trial) -> None:
    share = _cues_played(trial, tempted=False)
    _expect(share >= _ENOUGH, f"after training, only {share:.0%} of its actions are the best")


def _time_limits(trial: Trial) -> None:
    share = _cues_played(trial, tempted=True)
    _expect(
        share >= _ENOUGH,
        f"only {share:.0%} of its actions value what would have come after a time limit",
    )


def _cues_played(trial: Trial, *, tempted: bool) -> float:
    agreement = trial.env.agreement(trial.obs, trial.actions(trial.trained, trial.obs)[0])
    return float(np.mean(np.asarray(agreement > 0), where=is_tempting(trial.obs) == tempted))


def _arrays(tree: Any) -> list[Any]:
    def plain(x: Any) -> Any:
        is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(x) if is_key else x)

    return [plain(x) for x in jax.tree.leaves(tree)]


def _same(a: Any, b: Any) -> bool:
    return all(x.tobytes() == y.tobytes() for x, y in zip(_arrays(a), _arrays(b), strict=True))


def _close(a: Any, b: Any) -> bool:
    pairs = zip(_arrays(a), _arrays(b), strict=True)
    return all(np.allclose(x, y, rtol=1e-2, atol=1e-3) for x, y in pairs)


def _expect(holds: Any, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


_CHECKS: dict[str, Callable[[Trial], None]] = {
    "updates": _updates,
    "legal_actions": _legal_actions,
    "own_observation": _own_observation,
    "exploration": _exploration,
    "inactive_agents": _inactive_agents,
    "resuming": _resuming,
    "sweeps": _sweeps,
    "devices": _devices,
    "learning": _learning,
    "time_limits": _time_limits,
}
CHECKS = tuple(_CHECKS)
