"""Every legal way to shape a call."""

import numpy as np
from hypothesis import strategies as st

from tests.rollout.open_loop.models import USER_BITS, random_controls, random_states

specs = st.sets(st.sampled_from(USER_BITS)).map(sum)


@st.composite
def calls(draw, variants, *, nbatch, nstep, spec=specs):
    """The arguments of a rollout on some of the models in `variants`."""
    nbatch, nstep, spec, model = draw(nbatch), draw(nstep), draw(spec), variants[0]
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    batch_axes = st.sampled_from([(nbatch,), (1,), ()])
    control_axes = [(nbatch, nstep), (nbatch, 1), (1, nstep), (1, 1), (nstep,), (1,), ()]
    sequence = [variants[i] for i in rng.integers(len(variants), size=nbatch)]
    call = {
        "model": draw(st.sampled_from([model, [model], sequence, tuple(sequence)])),
        "initial_state": random_states(rng, model, *draw(batch_axes)),
        "control": random_controls(rng, model, spec, *draw(st.sampled_from(control_axes))),
        "control_spec": spec,
        "initial_warmstart": rng.normal(size=(*draw(batch_axes), model.nv)),
        "nstep": nstep,
        "chunk_size": draw(st.integers(1, nbatch + 1)),
    }
    optional = ["control", "initial_warmstart", "nstep", "chunk_size"]
    for name in draw(st.sets(st.sampled_from(optional), max_size=3)):
        del call[name]
    return call
