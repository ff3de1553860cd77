"""Attention over a context that grows by 32 tokens a step.

Each step's scores are a little larger than the last step's, so none of them fits in a cached block.
"""

import cupy as cp

import memviz

HEADS, WIDTH = 8, 64


def attend(query: cp.ndarray, keys: cp.ndarray) -> cp.ndarray:
    scores = query @ keys.transpose(0, 2, 1)
    scores -= scores.max(axis=2, keepdims=True)
    cp.exp(scores, out=scores)
    scores /= scores.sum(axis=2, keepdims=True)
    return scores @ keys


def main() -> None:
    with memviz.phase("load"):
        embeddings = cp.ones((HEADS, 16384, WIDTH), dtype=cp.float32)
    with memviz.phase("decode"):
        for tokens in range(128, 2049, 32):
            memviz.mark("step", tokens=tokens)
            context = embeddings[:, :tokens] * 0.125
            attend(context, context)


if __name__ == "__main__":
    main()
