"""What `config.json` says of a run's learner, and the learner that follows from that."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax

from maqac import settings
from maqac.learners import ALGORITHMS, Algorithm, plain_fields, registry
from maqac.learners.model_checks import MODEL_SETTINGS
from maqac.networks import ActionValues, ActorValue, ContinuousMAQAC, DiscreteMAQAC
from maqac.runs.config import files
from maqac.runs.config.env import CODE
from maqac_envs import records
from maqac_envs.fingerprints import beyond_json, fingerprint
from maqac_envs.validation import require_known

MODELS = {
    kind.__name__: kind for kind in (ContinuousMAQAC, DiscreteMAQAC, ActorValue, ActionValues)
}
_LAYOUTS = ("entities", "global_entities")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredLearner:
    """The part "algorithm". With neither `name` nor `source`, it was some class of the user's."""

    name: str | None  # None for a class that was not registered
    source: str | None = None  # the `module:attr` of a user's class; never imported
    settings: dict[str, Any]
    model: dict[str, Any] | None  # None unless one was passed in
    given_initial_params: bool = False

    @classmethod
    def of(cls, algorithm: Algorithm) -> "StoredLearner":
        kind, values = type(algorithm), settings.values(algorithm)
        model = None if "model" in values else getattr(algorithm, "model", None)
        declared = plain_fields.built_in(kind)
        if "encoder_width" in declared and not algorithm.reads_images:
            values["encoder_width"] = 0  # `initial_params` overrule it
        unused = set(MODEL_SETTINGS).intersection(declared) if model is not None else ()
        return cls(
            name=registry.name_of(kind),
            source=None if kind in ALGORITHMS.values() else records.source_of(kind),
            settings={k: records.to_json(x) for k, x in values.items() if k not in unused},
            model=None if model is None else _describe_model(model),
            given_initial_params=getattr(algorithm, "initial_params", None) is not None,
        )

    @classmethod
    def parse(cls, written: dict[str, Any]) -> "StoredLearner":
        return files.converted(written, cls)

    @property
    def title(self) -> str | None:
        return self.name or self.source

    def is_of(self, kind: type[Algorithm]) -> bool:
        """Whether the run's learner was a `kind`, as far as the file can tell."""
        if self.title is None:
            return kind not in ALGORITHMS.values()
        is_same = records.is_same_source(self.source, records.source_of(kind))
        return is_same or registry.named(self.name).get(self.name or "") is kind

    def known_class(self) -> type[Algorithm] | None:
        """The run's class, if it is built in, registered or installed."""
        known = registry.named(self.name)
        if self.name in known:
            return known[self.name]
        return next((x for x in known.values() if self.source and self.is_of(x)), None)

    def require_class(self, subject: str, *, flag: str | None = "--algo") -> type[Algorithm]:
        """`known_class`, or a ValueError that tells how to make it known."""
        if (kind := self.known_class()) is not None:
            return kind
        if self.name is not None and self.source is None:  # misspelt, or from a newer maqac
            require_known("algorithm", self.name, registry.named())
        is_importable = self.source and "<" not in self.source and "__main__" not in self.source
        by_flag = f"pass {flag} {self.source if is_importable else 'module:attr'} again, "
        raise ValueError(
            f"{subject} has an algorithm of your own{f', {self.title}' if self.title else ''}, "
            f"and maqac imports nothing that a file names; {by_flag if flag else ''}"
            "in Python give maqac.train or maqac.load algorithm= or call maqac.register, or "
            "install a package with its entry point"
        )

    def values(
        self,
        learner: registry.Resolved,
        subject: str,
        given: Collection[str] = (),
        identity: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """The fields that make `learner` the run's own again, except those that are `given`.

        What the file only describes must be the learner's default, by any `identity` too.
        """

        def is_unlike(name: str, default: Any) -> bool:
            return identity is not None and identity.get(name) not in (None, fingerprint(default))

        values = {}
        for name, stored in self.settings.items():
            if name in given:
                continue
            default = registry.default(learner, name)
            if not records.is_whole(stored) and (
                stored != records.to_json(default) or is_unlike(name, default)
            ):
                raise _not_stored(subject, f"a value of your own for {name}, {stored}")
            values[name] = records.from_json(stored, default)
        if self.model and "model" not in given:
            values["model"] = _parse_model(self.model) or registry.default(learner, "model")
            described = values["model"] and _describe_model(values["model"])
            is_same = described and (self.model.get("name") or described == described | self.model)
            if not is_same or is_unlike("model", values["model"]):
                raise _not_stored(subject, "a model of your own")
        return as_declared(values, registry.class_of(learner))


def identity_of(algorithm: Algorithm) -> dict[str, str]:
    """Fingerprints of the fields that JSON cannot hold, and of a class of the user's."""
    found = beyond_json(settings.values(algorithm))
    if (model := getattr(algorithm, "model", None)) and not _describe_model(model)["name"]:
        found["model"] = fingerprint(model)
    if (params := getattr(algorithm, "initial_params", None)) is not None:
        found["given_initial_params"] = fingerprint(params)
    is_own = type(algorithm) not in ALGORITHMS.values()
    return found | ({CODE: fingerprint(type(algorithm))} if is_own else {})


def as_declared(values: Mapping[str, Any], owner: type) -> dict[str, Any]:
    """`values` from JSON, which has one kind of number, with the kinds that `owner` declares."""
    kinds = {name: field.metadata["kind"] for name, field in settings.declared(owner).items()}

    def declared(name: str, value: Any) -> Any:
        if kinds.get(name) is float and type(value) is int and abs(value) < 2**128:
            return float(value)
        return files.whole(value) if kinds.get(name) is int else value

    return {name: declared(name, value) for name, value in values.items()}


def _not_stored(subject: str, what: str) -> ValueError:
    return ValueError(
        f"{subject} has {what}, which it cannot hold; give maqac.train or maqac.load that learner "
        "as algorithm=, or name it or a function that returns it with --algo module:attr"
    )


def _describe_model(model: Any) -> dict[str, Any]:
    """The arguments of one of maqac's models. Other code cannot be stored, so it is described."""
    if type(model) not in MODELS.values() or model.activation is not jax.nn.relu:
        return {"name": None, "options": {}, "description": records.to_json(model)}
    names = {field.name for field in dataclasses.fields(model)} - {"activation", "parent", "name"}
    options = {name: records.to_json(getattr(model, name)) for name in sorted(names)}
    options |= {name: [dataclasses.asdict(x) for x in getattr(model, name)] for name in _LAYOUTS}
    return {"name": type(model).__name__, "options": options}


def _parse_model(model: dict[str, Any]) -> Any:
    """None if it was the user's own."""
    for key in model:
        require_known("key of the model:", key, ("name", "options", "description"))
    if (name := model.get("name")) is None:
        return None
    require_known("model", name, MODELS)
    try:  # whose numbers are all sizes
        return MODELS[name](**records.from_json(files.whole(model.get("options")), None))
    except TypeError as error:
        raise ValueError(f"the options of the model do not fit {name}: {error}") from error
