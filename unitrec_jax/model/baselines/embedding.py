"""A sentence encoder's cosine between a candidate and the mean of the history."""

from unitrec_jax.model.baselines.bi_encoder import BiEncoder


class Embedding(BiEncoder):
    pooling = "mean"
    cosine = True

    def user_encoder(self) -> None:
        return None
