"""A fit or its probabilities with the data already on the device, beside PyTorch and the host's scikit-learn."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import jax
import sklearn
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks import contenders
from benchmarks.backends import Torch
from benchmarks.baselines import Baseline
from benchmarks.case import Case, Figures
from benchmarks.contenders import Contender
from benchmarks.problem import GAUSSIANS, Problem, shared_problem
from benchmarks.timing import timed

_SAME_ACCURACY = 1e-4


def build(operation: str, share: float = 0, host_ratio: float = 0, under: float = 0, **shape: Any) -> Case:
    """The goals are a `share` of the hardware limit, a `host_ratio` to scikit-learn, and `under` so many seconds.

    A goal of 0 is left out. The other keys make a `Problem`.
    """
    problem = shared_problem(**dict(sorted(shape.items())))

    def figures(seconds: dict[str, float]) -> Figures:
        ours = seconds["jgen"]
        values: dict[str, float | str] = {"seconds": ours, "share of the limit": seconds["limit"] / ours}
        goals = {f"{share} of the limit": seconds["limit"] / ours >= share} if share else {}
        if under:
            goals[f"under {under} s"] = ours < under
        if host_ratio:
            # One run of the usual winner: on the host, each takes seconds.
            host = contenders.scikit_learn(problem)[0].side(problem, operation)
            host.prepare()
            values["times scikit-learn on the host"] = ratio = timed(host)[0] / ours
            goals[f"{host_ratio}× scikit-learn"] = ratio >= host_ratio
        return Figures(values, ", ".join(goals), all(goals.values()) if goals else None)

    beside = [replace(contenders.core(problem), name="from the host").side(problem, operation)]
    if operation == "fit" and problem.model in GAUSSIANS:
        default = replace(contenders.default_prior(problem), place=contenders.on_device(problem).place)
        beside.append(replace(default.side(problem, operation), answer=None))
    return Case(
        ours=[replace(contenders.on_device(problem), name="jgen").side(problem, operation)],
        peers=[peer.side(problem, operation) for peer in _torch_peers(problem, operation)],
        beside=beside,
        reference=problem.expected,
        peer_tolerance=_SAME_ACCURACY,
        threaded=False,
        figures=figures,
        **problem.least_work(operation),
    )


def _torch_peers(problem: Problem, operation: str) -> list[Contender]:
    if not find_spec("torch"):
        return []
    torch = importlib.import_module("torch")
    on_gpu = jax.default_backend() == "gpu"
    if on_gpu:
        torch.cuda.empty_cache()

    def finished(function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        if on_gpu:
            torch.cuda.synchronize()
        return result

    def contender(name: str, fit: Callable[..., Any]) -> Contender:
        def fit_and_wait(x: Any, y: Any) -> Any:
            model = finished(fit, x, y)
            return SimpleNamespace(predict_proba=lambda x: finished(model.predict_proba, x))

        return Contender(
            name,
            fit_and_wait,
            place=lambda array: finished(torch.from_numpy(array).to, "cuda" if on_gpu else "cpu"),
            fetch=lambda tensor: tensor.cpu().numpy(),
        )

    def baseline(one_hot: bool) -> Callable[..., Any]:
        return lambda x, y: Baseline(problem.model, problem.classes, problem.levels, Torch(torch, one_hot)).fit(x, y)

    peers = [contender("PyTorch", baseline(one_hot=True))]
    if operation == "fit" and problem.model in ("tied", "diag", "bernoulli", "multinomial"):
        peers.append(contender("PyTorch scatter", baseline(one_hot=False)))
    if problem.model == "tied":
        peers.append(contender("scikit-learn on PyTorch", _array_api_lda))
    return peers


def _array_api_lda(x: Any, y: Any) -> Any:
    """Needs SCIPY_ARRAY_API=1 from the start of the process."""
    with sklearn.config_context(array_api_dispatch=True):
        model = LinearDiscriminantAnalysis().fit(x, y)

    def predict_proba(x: Any) -> Any:
        with sklearn.config_context(array_api_dispatch=True):
            return model.predict_proba(x)

    return SimpleNamespace(predict_proba=predict_proba)
