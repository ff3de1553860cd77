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
    for name, lengths in ("short prompts", range(128, 1024, 32)), ("long prompts", range(1024, 2049, 32)):
        with memviz.phase(name):
            for tokens in lengths:
                memviz.mark("step", tokens=tokens)
                context = cp.ones((HEADS, tokens, WIDTH), dtype=cp.float32)
                attend(context, context)
                del context


if __name__ == "__main__":
    main()
