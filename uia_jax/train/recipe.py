"""The phases that train heads. Each starts from the best of the one before, so none can hurt."""

import dataclasses
import functools
from collections.abc import Callable

from rankcore.config import TrainConfig
from rankcore.data.tasks import Task
from rankcore.run.weights import UNTUNED, WeightsId
from rankcore.runtime import devices
from rankcore.train import loop
from uia_jax.model import heads
from uia_jax.train import head_training, stages
from uia_jax.train.context import TrainingContext
from uia_jax.train.draws import CatalogueDraws, Draws, TripleDraws
from uia_jax.train.settings import Fitting

LINEAR, HIDDEN, TOWERS, PERSONAL, REFIT = 1, 2, 3, 4, 5  # The phases' numbers.
# A linear map overfits in the hidden layer's epochs, and overshoots at its rate.
LINEAR_SHARE, LINEAR_RATE = 0.2, 0.1
REFIT_SHARE, REFIT_RATE = 0.3, 0.3


def _heads_train(fitting: Fitting, share: float = 1, rate: float = 1) -> TrainConfig:
    """Return the loop's settings for heads, at a share of their epochs and of their rate."""
    own = fitting.heads
    return fitting.stage(
        share * own.time_share,
        batch_size=own.batch_size,
        learning_rate=rate * own.learning_rate,
        fresh_learning_rate=None,
        epochs=max(1, round(share * own.epochs)),
        warmup_share=0.05,
        schedule="cosine",
        beta2=0.98,
    )


@dataclasses.dataclass(frozen=True)
class _Phase:
    """One phase, which goes on from the weights `start`."""

    context: TrainingContext
    fitting: Fitting
    start: WeightsId
    number: int
    train: TrainConfig

    def catalogue_draws(self) -> Draws:
        tuning, items = self.fitting.tuning, self.fitting.heads.items
        tasks = sorted(map(Task.named, tuning.judging.tasks))
        return CatalogueDraws(
            self.context.dataset, tuning, tasks, self.train.batch_size, items, self.number
        )

    def triple_draws(self) -> Draws:
        tuning = self.fitting.tuning
        params = self.context.weights.load(tuning.model, self.start)
        mined = stages.triples(self.context, tuning, self.number, params)
        return TripleDraws(mined, self.train.batch_size, (tuning.mining.seed, self.number))

    def train_heads(self, title: str, mined: bool = False, add_hidden: bool = False) -> WeightsId:
        """Train on the towers' frozen vectors: over the catalogue, or else on `mined` triples."""
        context, fitting, model = self.context, self.fitting, self.fitting.tuning.model

        def objective() -> loop.Objective:
            draws = self.triple_draws() if mined else self.catalogue_draws()
            initial = context.weights.load(model, self.start).get("heads")
            initial = initial or heads.linear(context.vectors.frozen(model, self.start).items)
            if add_hidden and (width := fitting.heads.width):
                labels = [Task(task).label for task in draws.tasks]
                names = labels if model.task_label else [heads.ANY_TASK]
                initial = heads.with_hidden(initial, names, width, fitting.tuning.mining.seed)
            return head_training.on_frozen_vectors(
                context, fitting, self.start, initial, draws, self.number
            )

        return self._run(title, objective)

    def train_towers(self) -> WeightsId:
        """Train the heads together with the requests' tower, or with both."""
        choice = self.fitting.heads.tuned
        both = self.context.workdir.decided(
            "both-towers", lambda: choice == "both" or (choice == "auto" and not devices.on_cpu())
        )

        def objective() -> loop.Objective:
            return head_training.with_towers(
                self.context, self.fitting, self.start, self.catalogue_draws(), both, self.number
            )

        return self._run("Tuning both towers" if both else "Tuning the request tower", objective)

    def _run(self, title: str, objective: Callable[[], loop.Objective]) -> WeightsId:
        """Run the phase, and name the weights after it: `start`, if it found none better."""
        workdir, start = self.context.workdir, self.start
        key = [self.context.key(self.fitting, self.train), start.files, title]
        name = loop.train(workdir, self.number, self.train, objective, key, title)
        useless = self.train.keep == "best" and loop.summary(workdir, self.number).best_step == 0
        return start if useless and start != UNTUNED else start.updated_by(name)


def catalogue(context: TrainingContext, fitting: Fitting, tunes_towers: bool) -> WeightsId:
    """Train a linear map, then hidden layers, then perhaps the towers, and name the result."""
    phase = functools.partial(_Phase, context, fitting)
    train = _heads_train(fitting, LINEAR_SHARE, LINEAR_RATE)
    name = phase(UNTUNED, LINEAR, train).train_heads("The linear head")
    if fitting.heads.width:
        hidden = phase(name, HIDDEN, _heads_train(fitting))
        name = hidden.train_heads("The task heads", add_hidden=True)
    if tunes_towers:
        name = phase(name, TOWERS, fitting.stage(1 - fitting.heads.time_share)).train_towers()
    return name


def refitted(everything: TrainingContext, fitting: Fitting, start: WeightsId) -> WeightsId:
    """Train the heads a little further, on a data set in which every event is `train`."""
    hidden = heads.has_hidden(everything.weights.load(fitting.tuning.model, start)["heads"])
    share, rate = (1.0, 1.0) if hidden else (LINEAR_SHARE, LINEAR_RATE)
    train = _heads_train(fitting, share * REFIT_SHARE, rate * REFIT_RATE)
    return _Phase(everything, fitting, start, REFIT, train).train_heads("Refitting the heads")


def frozen_triples(context: TrainingContext, fitting: Fitting, phases: int) -> WeightsId:
    """Run the paper's phases with heads in the towers' place: its study at a CPU's cost."""
    name, train = UNTUNED, _heads_train(fitting, rate=REFIT_RATE)
    for number in range(1, phases + 1):
        phase = _Phase(context, fitting, name, number, train)
        name = phase.train_heads(f"Phase {number}", mined=True, add_hidden=number == 1)
    return name
