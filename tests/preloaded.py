"""What `processes` imports once for all its forks. Nothing here may start a device or a thread."""

import gc
import importlib
import os
import sys

sys.modules["torch"] = None
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # As the command line does before its imports.
gc.set_threshold(100_000)
for name in (
    "rankjax.cli.modes",
    "rankcore.train.checkpoints",
    "rankcore.evaluation.report.page",
    "tensorboardX",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.bert",
):
    importlib.import_module(name)
gc.freeze()
