"""The joint network as pure functions, which take NumPy's arrays as well as JAX's.

The transformer's state after a user's last moment is the vector that recommends. The request head
makes a vector of a query, or adds some items to that state. Each vector scores the same item
embeddings, and comes with weights for counts and matches that are added to the score.

Axes: B requests, L lines, M moments, T text width, D width.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankcore.data.kinds import Kind
from rankcore.data.tasks import PAIR_TASKS
from rankcore.nn.sequence import items, transformer
from rankcore.nn.sequence.items import look_up, product
from rankcore.runtime.devices import Params
from uia_jax.joint import moments, popularity
from uia_jax.joint.settings import JointSettings


class Weights(NamedTuple):
    """How much each feature of an item counts for each request."""

    popularity: Any  # [B, half-lives]
    cosine: Any  # [B, 1], of the query's and the item's whitened text vectors.
    matches: Any  # [B, matches.FEATURES]
    habits: Any  # [B, moments.HABITS]


# Where training starts. All but the habits' stay positive: a count that leaves out the event to be
# predicted would otherwise betray it to a network that knows the whole count by heart.
INITIAL = Weights(
    np.full(len(popularity.HALF_LIVES), 0.25, np.float32),
    np.array([4], np.float32),
    np.array([0.3, 2, 1, 0.7, 0.5], np.float32),
    np.zeros(moments.HABITS, np.float32),
)
POSITIVE = np.concatenate(INITIAL[:-1])
WEIGHTS_PACE, HABITS_SCALE = 0.1, 4.0  # Bring the weights to the pace of the other parameters.

Drop = Callable[[Any, int], Any]  # Drops features at a numbered site.


def initial_params(
    settings: JointSettings, text: np.ndarray, codes: np.ndarray, trained: np.ndarray, seed: int
) -> Params:
    """Return fresh parameters. `trained` flags the items that have training events."""
    rng, width, tasks = np.random.default_rng(seed), settings.width, len(PAIR_TASKS)
    features = len(POSITIVE) + moments.HABITS

    def normal(*shape: int) -> np.ndarray:
        return rng.normal(0, items.INITIAL_SCALE, shape)

    def weigher() -> Params:
        return {"kernel": np.zeros((width, features)), "bias": np.zeros(features)}

    own = {
        "moments": {
            "kinds": np.zeros((len(Kind), width)),
            "queries": np.zeros((text.shape[1], width)),
            "gaps": normal(moments.GAPS, width)
            * (np.arange(moments.GAPS) == moments.START)[:, None],
            "sizes": np.zeros((moments.SIZES, width)),
        },
        "recommend": weigher(),
        "request": {
            "queries": np.zeros((text.shape[1], width)),
            "guest": np.zeros(width),
            "up": normal(width, width),
            "personal": np.zeros(width),
            "tasks": np.zeros((tasks, width)),
            "down": normal(width, width),
            "state_gains": np.ones((tasks, width)),
            "request_gains": np.ones((tasks, width)),
            "weigher": weigher(),
        },
    }
    return jax.tree.map(lambda array: array.astype(np.float32), own) | {
        "items": items.initial_params(rng, width, trained, text, codes),
        "users": transformer.initial_params(transformer.Shape.of(settings), seed),
    }


def _numpy_for(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else jnp


def past_queries(params: Params, text_BxT: Any) -> Any:
    """Return what these whitened queries add to the lines of a history that they led to."""
    return product(text_BxT, params["moments"]["queries"])


def lines(params: Params, items_LxD: Any, kinds_L: Any, queries_LxD: Any) -> Any:
    """Return the vector of each line of a history. A moment is the mean of its lines."""
    return items_LxD + look_up(params["moments"]["kinds"], kinds_L - 1) + queries_LxD


def inputs(params: Params, moments_MxD: Any, classes_Mx2: Any) -> Any:
    """Return the transformer's inputs: the moments, with their gaps in time and their sizes."""
    own = params["moments"]
    return moments_MxD + own["gaps"][classes_Mx2[:, 0]] + look_up(own["sizes"], classes_Mx2[:, 1])


def queries(params: Params, text_BxT: Any) -> Any:
    """Return the embeddings of whitened queries, which start out as those of items' texts."""
    return product(text_BxT, params["items"]["text"] + params["request"]["queries"])


def _weights(own: Params, x_BxD: Any) -> Weights:
    xp = _numpy_for(x_BxD)
    raw = WEIGHTS_PACE * x_BxD @ own["kernel"] + own["bias"]
    positive = xp.logaddexp(raw[:, : len(POSITIVE)], 0) * (POSITIVE / np.float32(np.log(2)))
    ends = np.cumsum([len(part) for part in INITIAL[:2]])
    return Weights._make([*xp.split(positive, ends, 1), HABITS_SCALE * raw[:, len(POSITIVE) :]])


def recommend(params: Params, states_BxD: Any) -> tuple[Any, Weights]:
    """Return the vectors that score what users want next, and the weights that go with them."""
    return states_BxD, _weights(params["recommend"], states_BxD)


def request(
    params: Params,
    states_BxD: Any,
    personal_B: Any,
    requests_BxD: Any,
    tasks_B: Any,
    drop: Drop = lambda x, site: x,
) -> tuple[Any, Weights]:
    """Return the vectors that answer embedded queries or items, and the weights that go with them.

    The vector is a sum of the user's part and the request's, so the preferences that every event
    teaches count in each task. A query is always a guest's: `mixing` adds its user afterwards.
    """
    own, xp = params["request"], _numpy_for(states_BxD)
    state = xp.where(personal_B[:, None], states_BxD, own["guest"])
    asked = drop(requests_BxD / ((requests_BxD**2).mean(1, keepdims=True) + 1e-8) ** 0.5, 0)
    biases = own["tasks"][tasks_B] + personal_B[:, None] * own["personal"]
    hidden = drop(xp.maximum(product(asked, own["up"]) + biases, 0), 1)
    direct = state * own["state_gains"][tasks_B] + asked * own["request_gains"][tasks_B]
    return direct + product(hidden, own["down"]), _weights(own["weigher"], hidden)
