"""The shop as a `Family`."""

import types
from collections.abc import Mapping
from typing import NoReturn

from rankcore.config import Variant
from rankcore.errors import UserError
from rankcore.evaluation.report.comparison import Published
from rankcore.io import files
from rankcore.run.workdir import Workdir
from rankcore.serving.ranker import Recommender
from rankjax.shop import pipeline
from rankjax.shop import predictor as predictors
from rankjax.shop.adapters import text
from rankjax.shop.config import ShopConfig

VARIANTS = {
    "full": Variant("All signals", {}),
    "no_joint": Variant("No joint model", {"joint.tasks": ()}, in_paper=False),
    "untrained": Variant("Nothing trained", {"train.max_steps": 0}),
}


class Shop:
    config = ShopConfig
    variants: Mapping[str, Variant] = VARIANTS
    published: Published = types.MappingProxyType({})
    published_source = ""

    fingerprint = staticmethod(pipeline.fingerprint)
    run = staticmethod(pipeline.run)
    evaluate = staticmethod(pipeline.evaluate)
    predictor = staticmethod(predictors.load)
    parity = staticmethod(text.parity)

    def ranker(self, config: ShopConfig, workdir: Workdir) -> Recommender:
        return Recommender(predictors.load(config, workdir))

    def export(self, config: ShopConfig, workdir: Workdir, folder: files.Path) -> None:
        text.export(predictors.load(config, workdir).service().predictor.retriever, folder)

    def import_checkpoint(
        self, config: ShopConfig, folder: files.Path, workdir: Workdir
    ) -> NoReturn:
        raise UserError("A shop is trained on its log. Import a checkpoint with a UIA config.")
