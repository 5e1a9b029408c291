"""A forked process has none of its parent's threads, and JAX would wait for them for ever."""

import os

# JAX has no public way to ask this without starting its threads.
from jax._src.xla_bridge import backends_are_initialized

_forked_after_start = False


def _note_fork() -> None:
    global _forked_after_start
    _forked_after_start = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_forked_process() -> None:
    if _forked_after_start:
        raise RuntimeError(
            "This process was forked after its parent had used JAX, which would hang here. Start workers with "
            'multiprocessing.get_context("spawn"), or fork before the first fit, prediction or load.'
        )
