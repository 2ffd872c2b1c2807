"""Copies of an outside env, stepped one after another in this process. N counts them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from maqac_envs.hosted import games
from maqac_envs.hosted.errors import HostEnvError, NoAnswerError, abandoning_after, call_env
from maqac_envs.hosted.games import Factory, Game, Outcome
from maqac_envs.hosted.interface import Interface
from maqac_envs.types import TimeStep

STEP, RESET, WAIT = range(3)
SECONDS_TO_CLOSE = 5


class Order(NamedTuple):
    """What each copy is to do."""

    command: Any  # int32 [N]: STEP, RESET or WAIT
    ticket: Any  # int32 [N, 2]: the seed and the step of the episode that is to go on
    seed: Any  # int32 [N]: for a new episode
    action: Any  # [N, A] or [N, A, D]


class Answer(NamedTuple):
    """A copy that is not where its ticket says starts a new episode, whose `step` is 0."""

    ticket: Any  # int32 [N, 2]
    timestep: TimeStep  # [N, ...]; blank for a copy that waited


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All that is needed to make and to read a copy, in any process."""

    factory: Factory
    game: type[Game]
    interface: Interface
    time_limit: int | None = None
    team_reward: bool = False

    def answer(self, outcomes: list[Outcome], tickets: Any, returns: Any) -> Answer:
        """`returns` [N] are those of the episodes before these `outcomes`."""
        timestep, mean = games.timesteps(self.interface, outcomes, team_reward=self.team_reward)
        step = tickets[:, 1].copy()
        last = timestep.last | (step >= self.time_limit) if self.time_limit else timestep.last
        metrics = {"episode_return": returns + mean, "episode_length": step}
        return Answer(tickets, timestep.replace(last=last, step=step, metrics=metrics))

    def blank(self, count: int) -> Answer:
        """An answer of the right shapes, for which no env is made. Its tickets fit none."""
        tickets, returns = np.zeros((count, 2), np.int32), np.zeros(count, np.float32)
        return self.answer([self.nothing] * count, tickets, returns)._replace(ticket=tickets - 1)

    @functools.cached_property
    def nothing(self) -> Outcome:
        return games.blank_outcome(self.interface)


class Copies:
    """The running envs, and the episode that each is playing."""

    def __init__(self, blueprint: Blueprint, count: int) -> None:
        self._blueprint, self.games = blueprint, list[Game]()
        self._tickets = np.full((count, 2), -1, np.int32)
        self._returns = np.zeros(count, np.float32)
        self._is_over = np.ones(count, bool)
        try:
            for _ in range(count):
                self.games.append(blueprint.game(blueprint.factory(), blueprint.interface))
        except BaseException:
            self.close()
            raise

    def serve(self, order: Order) -> Answer:
        is_lost = self._is_over | (order.ticket != self._tickets).any(axis=1)
        commands = np.where((order.command == STEP) & is_lost, RESET, order.command)
        actions = self._blueprint.interface.to_env_actions(order.action)
        self._is_over = np.ones_like(is_lost)  # as they stay if an env raises
        outcomes = []
        for game, command, seed, action in zip(
            self.games, commands.tolist(), order.seed.tolist(), actions, strict=True
        ):
            if command == STEP:
                outcomes.append(game.step(action))
            else:
                outcomes.append(game.reset(seed) if command == RESET else self._blueprint.nothing)
        is_new = commands == RESET
        tickets = self._tickets.copy()
        tickets[:, 1] += 1
        tickets[is_new, 0], tickets[is_new, 1] = order.seed[is_new], 0
        answer = self._blueprint.answer(outcomes, tickets, np.where(is_new, 0, self._returns))
        timestep: Any = answer.timestep
        self._tickets, self._is_over = tickets, timestep.last
        self._returns = timestep.metrics["episode_return"]
        return answer

    def close(self) -> None:
        """Never raises or hangs, which would hide why a run ended."""
        while self.games:
            try:
                with abandoning_after(SECONDS_TO_CLOSE):
                    call_env(self.games.pop().env.close)
            except NoAnswerError:  # and the others would each take as long
                self.games.clear()
            except HostEnvError:
                continue
