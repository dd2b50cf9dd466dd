"""Against outputs of the authors' own PyTorch code."""

import functools

import jax
import numpy as np
import pytest

import rankjax
from rankcore import tensor_files, weight_maps
from rankcore.files import Path
from rankcore.workdir import Workdir
from rankjax import models, settings
from tests import helpers
from tests.helpers import ok, predict, read_lines
from uia_jax import interchange, towers
from uia_jax.predictor import task_number
from unitrec_jax import bart, weights
from unitrec_jax.predictor import Predictor

within = functools.partial(pytest.approx, abs=1e-4)


def import_uia(folder, checkpoint, workdir):
    backbone, data = f"--config.model.backbone={folder}/backbone", f"--config.data.path={folder}"
    ok(
        "--config=uia_esci",
        "--mode=import",
        f"--input={checkpoint}",
        f"--workdir={workdir}",
        backbone,
        data,
    )
    return workdir


@pytest.fixture(scope="module")
def uia(reference, tmp_path_factory):
    folder = reference / "reference/uia-tiny"
    return folder, import_uia(folder, folder / "checkpoint", tmp_path_factory.mktemp("uia"))


@pytest.fixture(scope="module")
def unitrec(reference, tmp_path_factory):
    folder, workdir = reference / "reference/unitrec-tiny", tmp_path_factory.mktemp("unitrec")
    ok("--mode=import", f"--input={folder}/checkpoint", f"--workdir={workdir}")
    return folder, workdir


def uia_cases(folder):
    texts = {item["item_id"]: item["text"] for item in helpers.read_csv(folder / "items.csv")}
    cases = read_lines(folder / "cases.jsonl")
    return [case | {"text": texts.get(case["request"], case["request"])} for case in cases], list(
        texts.values()
    )


def test_uia_tokens_embeddings_and_scores(uia):
    folder, workdir = uia
    (cases, _) = uia_cases(folder)
    tokenizer = Workdir(workdir).backbone.tokenizer
    ranker = rankjax.load(workdir)
    for case, answer in zip(cases, predict(workdir, cases), strict=True):
        text = towers.Framer(tokenizer, True)(
            tokenizer([case["text"]], 256)[0], task_number(case["task"]), 128
        )
        assert (text.tokens.tolist(), text.types.tolist()) == (
            case["token_ids"],
            case["token_type_ids"],
        )
        assert ranker.encode([case["text"]], case["task"])[0].tolist() == within(case["embedding"])
        assert helpers.scores_by_item(answer) == within(case["scores"])


def test_uia_loss_and_gradients(uia):
    folder, workdir = uia
    (cases, items), expected = uia_cases(folder), dict(np.load(folder / "gradients.npz"))
    rows = expected.pop("positive_and_negative_rows").reshape(len(cases), 2)
    model = models.uia({"model.backbone": folder / "backbone"})
    batch = model.pack(
        [(c["task"], c["text"], items[p], items[n]) for c, (p, n) in zip(cases, rows, strict=True)]
    )
    loss, grads = jax.jit(jax.value_and_grad(model.loss))(
        Workdir(workdir).load_weights("imported/towers"), batch
    )
    assert float(loss) == within(float(expected.pop("loss")))
    opened = Workdir(workdir)
    table = interchange.name_table(
        towers.Towers.from_config(settings.stored(opened, {}), opened.backbone)
    )
    helpers.assert_close_to_largest(weight_maps.to_torch(grads, table), expected)


def assert_same_tensors(path, other):
    np.testing.assert_equal(tensor_files.read(Path(path)), tensor_files.read(Path(other)))


def test_uia_personalized_scores_and_round_trip(uia, tmp_path):
    folder, _ = uia
    workdir = import_uia(folder, folder / "personalized-checkpoint", tmp_path / "run")
    cases = [
        c | {"user_id": str(c["user_row"])} for c in read_lines(folder / "personalized-cases.jsonl")
    ]
    for case, answer in zip(cases, predict(workdir, cases), strict=True):
        assert helpers.scores_by_item(answer) == within(case["scores"])
    ok("--mode=export", f"--workdir={workdir}", f"--output={tmp_path}/out")
    assert_same_tensors(tmp_path / "out/model.pt", folder / "personalized-checkpoint/model.pt")


def test_round_trips_are_bit_exact(uia, unitrec, tmp_path):
    for (folder, workdir), file in [(uia, "model.pt"), (unitrec, "pytorch_model.bin")]:
        ok("--mode=export", f"--workdir={workdir}", f"--output={tmp_path}")
        assert_same_tensors(tmp_path / file, folder / "checkpoint" / file)


def open_unitrec(workdir):
    return Predictor(settings.stored(Workdir(workdir), {}), Workdir(workdir))


def test_unitrec_tokens_targets_and_scores(unitrec):
    folder, workdir = unitrec
    cases, predictor = read_lines(folder / "cases.jsonl"), open_unitrec(workdir)
    examples = predictor.model.examples([predictor.parse(case) for case in cases])
    for case, (history, candidates), answer in zip(
        cases, examples, predict(workdir, cases), strict=True
    ):
        fields = ("history_token_ids", "history_segment_ids", "history_local_positions")
        assert [array.tolist() for array in history] == [case[field] for field in fields]
        assert [candidate.tokens.tolist() for candidate in candidates] == case[
            "candidate_token_ids"
        ]
        for (tokens, counted), targets in zip(candidates, case["candidate_targets"], strict=True):
            assert [
                tokens[at + 1] if at in counted else -100 for at in range(len(tokens))
            ] == targets
        assert answer["discriminative"] == within(case["discriminative"])
        assert answer["perplexity"] == within(case["perplexity"])


def test_unitrec_losses_and_gradients(unitrec):
    folder, workdir = unitrec
    predictor, expected = open_unitrec(workdir), dict(np.load(folder / "gradients.npz"))
    queries = [predictor.parse(case) for case in read_lines(folder / "cases.jsonl")]
    network = bart.UniTRec(predictor.model.spec)

    @jax.jit
    def heads_and_gradient(params, piece):
        return bart.losses(network, 4, params, piece), jax.grad(
            functools.partial(bart.loss, network, 4)
        )(params, piece)

    pieces = predictor.model.recipe([queries]).pack(queries, 0)
    heads, grads = jax.tree.map(
        lambda *parts: sum(parts), *(heads_and_gradient(predictor.params, p) for p in pieces)
    )
    for head in ("discriminative", "perplexity"):
        assert float(heads[head]) == within(float(expected.pop(f"{head}_loss")))
    helpers.assert_close_to_largest(
        weight_maps.to_torch(grads, weights.name_table(network.spec)), expected
    )
