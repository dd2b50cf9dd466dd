"""Published ESCI results: MRR@10, nDCG@10 and Recall@50 of search, similar and complement."""

from rankcore.data.schema import TASKS

SOURCE = (
    "Published figures: BM25, DPR and ANCE from Zeng et al. (SIGIR 2023); the other rows from the "
    "reproducibility study by Merlo, Faggioli and Ferro, which trained for 24 epochs a phase at "
    "batch 48. Zeng et al. used ESCI v0.3 (1,272,626 US judgements), "
    "which differs from today's release."
)
_ROWS = {
    "BM25": (513, 351, 494, 17, 11, 84, 30, 32, 165),
    "DPR": (505, 347, 511, 235, 174, 527, 434, 450, 838),
    "ANCE": (522, 354, 519, 237, 178, 531, 431, 443, 825),
    "UIA": (491, 327, 484, 442, 374, 673, 463, 459, 833),
    "Phase1Only": (477, 313, 461, 294, 227, 531, 361, 353, 760),
    "No label": (480, 311, 490, 338, 287, 637, 283, 292, 721),
    "No label, phase 1": (441, 280, 419, 247, 185, 472, 181, 175, 524),
    "IsolatedTasks": (506, 340, 493, 324, 257, 561, 414, 412, 779),
    "HalfQBE": (510, 341, 504, 316, 250, 561, 455, 452, 838),
    "HalfQBE, phase 1": (498, 335, 491, 53, 39, 232, 378, 370, 775),
    "Early Split": (467, 306, 451, 53, 34, 129, 41, 37, 147),
}
_COLUMNS = [(task, metric) for task in TASKS for metric in ("mrr@10", "ndcg@10", "recall@50")]

# (data set, row, task, metric) -> value
FIGURES = {
    ("ESCI", label, *column): thousandths / 1000
    for label, row in _ROWS.items()
    for column, thousandths in zip(_COLUMNS, row, strict=True)
}
