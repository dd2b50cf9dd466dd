import dataclasses
import functools

import jax
import numpy as np
import pytest

import rankjax
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices
from rankcore.text import backbone
from rankcore.train import lean, steps
from rankjax import settings
from rankjax.cli import demo
from tests import helpers
from tests.uia_jax.test_jobs import rescore
from unitrec_jax.model import bart, pieces, rows, scoring, tries
from unitrec_jax.model.queries import Scores
from unitrec_jax.model.recommender import Recommender
from unitrec_jax.rank import fusion, similarity
from unitrec_jax.serve import predictor

TEXTS = list(demo.texts().values())


def build(name, **changes):
    config = settings.load("unitrec_news", {"model.backbone": name, **changes})
    pretrained = backbone.fetch(str(name), ["bart"])
    model = Recommender(config, pretrained)

    def query(history, candidates):
        return predictor.parse(
            {"history": history, "candidates": candidates}, config, pretrained.tokenizer
        )

    return model, devices.replicate(model.initial_params()), query


@pytest.mark.slow
def test_bart_base_perplexities_match_the_authors(reference):
    model, params, query = build("facebook/bart-base")
    cases = helpers.read_lines(reference / "reference/unitrec-bart-base/cases.jsonl")
    scored = model.score(params, [query(case["history"], case["candidates"]) for case in cases])
    for case, scores in zip(cases, scored, strict=True):
        assert scores.perplexity.tolist() == pytest.approx(case["perplexity"], abs=1e-4)


@pytest.mark.slow
def test_without_local_layers_it_is_transformers_bart(bart_folder):
    import torch
    import transformers

    model, params, query = build(bart_folder, **{"model.local_layers": 0})
    asked = query(TEXTS[:3], TEXTS[3:4])
    ((history, [(tokens, counted)]),) = model.examples([asked])
    theirs = transformers.BartForConditionalGeneration.from_pretrained(bart_folder)
    logits = theirs(
        torch.tensor(history.tokens[None]), decoder_input_ids=torch.tensor(tokens[None]).long()
    ).logits
    expected = logits[0].log_softmax(-1).detach().numpy()[counted, tokens[counted + 1]].mean()
    assert model.score(params, [asked])[0].perplexity[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_local_layer_passes_nothing_between_turns(bart_folder):
    model, params, _ = build(bart_folder, **{"model.local_layers": 1})

    def states(older):
        packed = rows.encoder_rows(
            [[model.frame.history([np.array(older), np.array([9, 8, 2])])]], 1, 16
        )
        traced = bart.UniTRec(model.spec).apply(
            {"params": params}, packed, method="encode", mutable="intermediates"
        )
        return [np.asarray(layer[0, :4]) for layer in traced[1]["intermediates"]["encoder_states"]]

    one, other = states([5, 6, 2]), states([7, 7, 7, 2])
    np.testing.assert_array_equal(one[1], other[1])
    assert np.abs(one[2] - other[2]).max() > 1e-2


@pytest.mark.slow
def test_scores_depend_neither_on_other_candidates_nor_on_packing(bart_folder):
    model, params, query = build(bart_folder)
    alone = model.score(params, [query(TEXTS[:2], TEXTS[50:51])])[0]
    crowd = [
        query(TEXTS[5:9], TEXTS[:7]),
        query([], []),
        query(TEXTS[:2], TEXTS),
        query([], TEXTS[:1]),
    ]
    among = model.score(params, crowd)[2]
    assert [h[50] for h in among[:2]] == pytest.approx([h[0] for h in alone[:2]], abs=1e-5)


def stepper(model, remat):
    loss = functools.partial(bart.loss, bart.UniTRec(model.spec, remat), 3)
    return steps.Stepper(loss, dataclasses.replace(model.config.train, remat=remat), 1)


@pytest.mark.slow
def test_accumulated_rematerialised_chunked_gradients_equal_one_pieces(bart_folder, monkeypatch):
    model, params, query = build(bart_folder)
    examples = model.examples([query(TEXTS[n : 2 * n], TEXTS[9 * n : 9 * n + 3]) for n in range(5)])

    def gradient(layout, remat):
        total = stepper(model, remat).accumulate(params, layout(examples))
        return dict(enumerate(jax.tree.leaves(total)))

    whole = gradient(pieces.Layout((256, 384, 384), 1, 256), False)
    small = pieces.Layout((48, 64, 64), 1, 256)
    assert len({piece.histories.tokens.shape for piece in small(examples)}) > 1
    monkeypatch.setattr(bart, "TARGETS_PER_CHUNK", 16)
    helpers.assert_close_to_largest(gradient(small, True), whole, 1e-5)


@pytest.mark.slow
def test_windows_and_reused_memory_change_no_gradient(bart_folder, monkeypatch):
    model, params, query = build(bart_folder, **{"model.item_tokens": 7})
    examples = model.examples([query(TEXTS[n : n + 30], TEXTS[n : n + 3]) for n in range(2)])
    layout = pieces.Layout((250, 32, 32), 1, 256)
    whole = stepper(model, False).accumulate(params, layout(examples))
    windowed = dataclasses.replace(layout, reach=1)(examples)  # It must widen for these turns.
    assert [piece.windows.shape for piece in windowed] == [(4, 63 + 2 * 8)] * 2
    monkeypatch.setattr(lean, "FROM_BYTES", 0)
    (summing := stepper(model, False))(steps.fresh_state(params), windowed)
    found = summing.accumulate(params, windowed)  # It overwrites that step's gradients.
    assert summing.device_bytes(steps.fresh_state(params), windowed) > 5 * devices.size(params)
    flat = (dict(enumerate(jax.tree.leaves(each))) for each in (found, whole))
    helpers.assert_close_to_largest(*flat, 1e-5)


@pytest.mark.slow
def test_rematerialisation_saves_memory(bart_folder):
    model, params, query = build(bart_folder)
    (piece,) = pieces.Layout((512, 32, 32), 1, 512)(model.examples([query(TEXTS[:9], TEXTS[:3])]))

    def temporary_bytes(remat):
        program = stepper(model, remat).gradient.lower(params, piece).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(True) < 0.8 * temporary_bytes(False)


@pytest.mark.slow
def test_device_memory_does_not_grow_with_the_candidates(bart_folder, monkeypatch):
    model, params, query = build(bart_folder, **{"model.candidate_tokens": 100})
    (history, candidates), program = query(TEXTS[:5], [" ".join(TEXTS[:20])]), scoring.program

    def peak(count):
        seen = []

        def watched(spec, method):
            seen.append(sum(array.nbytes for array in jax.live_arrays()))
            return program(spec, method)

        monkeypatch.setattr(scoring, "program", watched)
        scores = model.score(params, [predictor.Query(history, candidates * count)])[0]
        assert np.ptp(scores.perplexity) < 1e-5 and len(scores.perplexity) == count
        return max(seen)

    few = peak(100)
    assert peak(7163) <= few


@pytest.mark.slow
def test_odd_candidates_get_finite_scores(unitrec_run):
    lines = [
        {"history": ["", "tent " * 5000], "candidates": ["the of and", "", "long " * 5000, "</s>"]}
    ]
    answer, empty = helpers.predict(unitrec_run, [*lines, {"history": [], "candidates": []}])
    assert np.isfinite(list(answer.values())).all() and np.shape(list(answer.values())) == (3, 4)
    assert empty["score"] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"history": "tent", "candidates": []}, "must be a list"),
        ({"history": [""] * 10_001, "candidates": []}, "limit is 10,000"),
    ],
)
@pytest.mark.slow
def test_bad_lines_are_refused(unitrec_run, tmp_path, line, message):
    path = helpers.write_lines(tmp_path / "in", [line])
    assert message in helpers.refused(
        "--mode=predict", f"--workdir={unitrec_run}", f"--input={path}"
    )


@pytest.mark.slow
def test_trec_files_rescore_to_the_metrics(unitrec_run):
    ours = helpers.read_json(unitrec_run / "metrics.json")["test"]["recommend"]
    theirs = rescore(unitrec_run, "test.recommend", ["recip_rank", "ndcg_cut_5", "recall_5"])
    assert [ours["mrr"], ours["ndcg@5"], ours["hr@5"]] == pytest.approx(theirs)


def test_the_three_fusions():
    scores = Scores(np.log([0.5, 0.3, 0.2]), np.log([0.1, 0.2, 0.7]) - 4)
    assert np.exp(fusion.fuse(scores, "softmax")) == pytest.approx([0.05, 0.06, 0.14])
    assert fusion.fuse(scores, "harmonic") == pytest.approx([0.1 / 0.6, 0.12 / 0.5, 0.28 / 0.9])
    # Equal sums: perplexity decides.
    assert np.argsort(-fusion.fuse(scores, "ranks")).tolist() == [2, 1, 0]
    tied = Scores(np.array([1.0, 1, 0]), np.array([2.0, 0, 1]))
    assert (np.ceil(2 * fusion.fuse(tied, "ranks")) / 2).tolist() == [-2.5, -4.5, -5]


def test_weights_follow_what_each_score_is_worth_whatever_its_scale():
    rng = np.random.default_rng(0)
    clicks, signal = rng.integers(5, size=(300, 1)), rng.normal(size=(3, 300, 5))
    signal += np.array([2, 0, -1])[:, None, None] * (np.arange(5) == clicks)
    named = [{"good": 100 * a, "noise": b, "harmful": c} for a, b, c in signal.swapaxes(0, 1)]
    weights = fusion.fit(named, list(clicks))
    assert 100 * weights["good"] == pytest.approx(2, abs=0.4)
    assert 0 < weights["harmful"] < 0.01 and weights["noise"] < 0.3


@pytest.mark.slow
def test_shared_prefixes_are_decoded_once_and_score_as_in_training(bart_folder):
    model, params, query = build(bart_folder, **{"negatives": 4})
    asked = query(TEXTS[:2], ["red tent pole", "blue mug", "red tent", "red tent pole", "red tea"])
    (example,) = model.examples([asked])
    (trie,) = tries.tries([tries.Offer(0, each, (0, 0)) for each in example.candidates], 512)
    prefixes = {tuple(c.tokens[: n + 1]) for c in example.candidates for n in range(len(c.tokens))}
    assert len(trie.nodes) == len(prefixes) < example.size[1] - 8
    piece = pieces.piece([[example]], 1, (128, 64, 64), 1)
    plain = jax.jit(bart.UniTRec(model.spec).apply)({"params": params}, *piece[:3])
    for ours, theirs in zip(model.score(params, [asked])[0][:2], plain, strict=True):
        np.testing.assert_allclose(ours, theirs[0, :5], atol=1e-5)


@pytest.mark.slow
def test_once_warm_nothing_compiles(unitrec_run, caplog):
    ranker, rng = rankjax.load(unitrec_run), np.random.default_rng(0)
    ranker.warm()
    with jax.log_compiles():
        for _ in range(40):
            history, candidates = (rng.choice(TEXTS, rng.integers(most)) for most in (30, 60))
            ranker.rank(history.tolist(), candidates.tolist())
        assert not caplog.records
        jax.jit(lambda: 0)()
    assert caplog.records


def test_nearness_prefers_one_clear_match_and_the_recent_turn():
    older, newer, other = np.eye(3)
    between = (older + newer + other * 2**0.5) / 2
    scores = similarity.nearness(np.array([older, newer]), np.array([newer, older, between, other]))
    assert (np.diff(scores) < 0).all() and scores[-1] == pytest.approx(0)
    assert similarity.nearness(np.zeros((0, 3)), np.eye(3)).tolist() == [0, 0, 0]


def test_a_call_keeps_its_texts_when_another_empties_the_cache(unitrec_run, monkeypatch):
    monkeypatch.setattr(similarity, "CACHED_TEXTS", 0)
    near = similarity.Similarity(settings.stored(Workdir(unitrec_run), {}), unitrec_run)
    expected, encoder = near(["tent"], ["tea", "mug", "kettle", "stove"]), near.encoder

    def interrupted(texts):
        near.encoder = encoder
        near([], ["tent"])
        return encoder(texts)

    near.encoder = interrupted
    assert near(["tent"], ["tea", "mug", "lamp"])[:2] == pytest.approx(expected[:2])
