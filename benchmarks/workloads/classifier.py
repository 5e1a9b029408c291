"""A closed-form fit, or its probabilities, from NumPy arrays."""

from dataclasses import replace
from typing import Any

from benchmarks import contenders
from benchmarks.case import Case
from benchmarks.problem import GAUSSIANS, shared_problem

_PRIOR_TARGET, _MOST_MB = 2, 300


def build(operation: str, beside: bool = True, numpy_is_peer: bool = False, **shape: Any) -> Case:
    """`beside` adds the default prior, device input and tuned NumPy. The other keys make a `Problem`."""
    problem = shared_problem(**dict(sorted(shape.items())))
    ours = [] if problem.form == "frame" else [contenders.core(problem)]
    if problem.form != "soft labels" and not problem.predictive:
        ours.append(contenders.drop_in(problem))

    # The solvers differ only in how they fit.
    solvers = contenders.scikit_learn(problem)[: None if operation == "fit" else 1]
    peers = [*contenders.pomegranate(problem, operation), *solvers]
    if numpy_is_peer:
        peers.append(contenders.numpy(problem))

    others = []
    if beside and operation == "fit" and problem.model in GAUSSIANS:
        others.append(
            replace(contenders.default_prior(problem).side(problem, "fit"), answer=None, target=_PRIOR_TARGET)
        )
    if beside and problem.form != "sparse":
        others.append(contenders.on_device(problem).side(problem, operation))
    if beside and not numpy_is_peer:
        others.append(contenders.numpy(problem).side(problem, operation))
    return Case(
        ours=[contender.side(problem, operation) for contender in ours],
        peers=[contender.side(problem, operation) for contender in peers],
        beside=others,
        reference=problem.expected,
        most_mb=_MOST_MB,
        **problem.least_work(operation),
    )
