"""Test error of naive Bayes and logistic regression as the training set grows, after Ng and Jordan (2001)."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jgen
from benchmarks import data
from benchmarks.case import Figures

_PENALTIES = 0.01, 1.0
_MODELS = "naive Bayes", *(f"logistic, l2 = {l2:g}" for l2 in _PENALTIES)
_STYLES = ("#0072B2", "-"), ("#D55E00", "--"), ("#009E73", ":")
_FEWEST_ROWS = 8
_SPLITS_AT_ONCE = 50


class Curves(NamedTuple):
    """`errors` are percentages. `agrees` is the check against scikit-learn."""

    name: str
    shape: tuple[int, ...]
    sizes: np.ndarray
    errors: Float[np.ndarray, "sizes splits models"]
    unconverged: int
    agrees: bool


def build(labels: dict[str, str], splits: int, points: int) -> Figures:
    """`labels` names each data set's label column."""
    curves = [_curves(name, label, splits, points) for name, label in labels.items()]
    values: dict[str, float | str] = {}
    for own in curves:
        values[f"{own.name}: training rows"] = " ".join(map(str, own.sizes))
        for model, means in zip(_MODELS, own.errors.mean(1).T, strict=True):
            values[f"{own.name}: error % of {model}"] = " ".join(f"{mean:.1f}" for mean in means)
    values["largest standard error %"] = max(own.errors.std(1).max() for own in curves) / splits**0.5
    values["logistic fits not converged"] = sum(own.unconverged for own in curves)
    return Figures(values, correct=all(own.agrees for own in curves), draw=partial(_draw, curves))


def _curves(name: str, label: str, splits: int, points: int) -> Curves:
    table = pd.read_csv(data.reference_file(name))
    y = np.unique(table.pop(label), return_inverse=True)[1]
    votes = table.select_dtypes("number").empty
    x = (table.map({"y": 1, "n": -1}.get) if votes else table).to_numpy(np.float32, na_value=np.nan)
    family = jgen.Bernoulli() if votes else jgen.Gaussian("diag")
    sizes = np.geomspace(_FEWEST_ROWS, 3 * len(x) // 4, points).round().astype(int)
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(x)), (splits, 1)), axis=1)
    errors, converged = map(np.array, zip(*(_errors(family, x, y, orders, size) for size in sizes), strict=True))

    train, test = np.split(orders[0], sizes[-1:])
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=1 / _PENALTIES[-1], solver="newton-cholesky", tol=1e-8))
    filled = np.nan_to_num(x).astype(np.float64)
    expected = 1 - peer.fit(filled[train], y[train]).score(filled[test], y[test])
    agrees = abs(errors[-1, 0, -1] - expected) < 0.5 / len(test) and np.isfinite(errors).all()
    return Curves(name, x.shape, sizes, 100 * errors, int((~converged).sum()), bool(agrees))


@jax.jit
def _errors(family: jgen.Family, x: Array, y: Array, orders: Array, size: Array) -> tuple[Array, Array]:
    """Each order's first `size` rows train and the rest test. Weights of 0 and 1 keep every shape the same."""
    most = 3 * len(x) // 4
    weights = (jnp.arange(most) < size).astype(x.dtype)

    def of_split(order: Array) -> tuple[Array, Array]:
        rows, truth = x[order], y[order]

        def error(model: Any, rows: Array) -> Array:
            predicted = model.predict(rows)
            return jnp.mean(jnp.where(predicted < 0, jnp.nan, predicted != truth), where=jnp.arange(len(x)) >= size)

        generative = error(jgen.fit(family, rows[:most], truth[:most], weights=weights, num_classes=2), rows)
        # An abstention lies halfway between yes and no.
        filled = jnp.nan_to_num(rows)
        spread = (filled - filled[:1])[:most].std(0, keepdims=True, where=weights[:, None] > 0)
        scaled = filled / jnp.where(spread > 0, spread, 1)

        def discriminative(l2: Array) -> tuple[Array, Array]:
            model, info = jgen.fit_logistic(scaled[:most], truth[:most], l2=l2, weights=weights, num_classes=2)
            return error(model, scaled), info.converged

        errors, converged = jax.lax.map(discriminative, jnp.array(_PENALTIES, x.dtype))
        return jnp.concatenate([generative[None], errors]), converged

    # `vmap` in batches, each of which waits only for its own slowest fit.
    return jax.lax.map(of_split, orders, batch_size=_SPLITS_AT_ONCE)


def _draw(curves: list[Curves], figure: Any) -> None:
    figure.set_size_inches(9, 3.2 * -(-len(curves) // 2))
    for number, own in enumerate(curves, 1):
        ax = figure.add_subplot(-(-len(curves) // 2), 2, number, xscale="log")
        for model, (colour, line), means in zip(_MODELS, _STYLES, own.errors.mean(1).T, strict=True):
            ax.plot(own.sizes, means, line, color=colour, marker="o", markersize=3, label=model)
        ax.set_title(f"{own.name}: {own.shape[0]} rows, {own.shape[1]} columns", loc="left")
        ax.set(xlabel="training rows", ylabel="test error, %")
        ax.set_xticks(own.sizes, map(str, own.sizes))
        ax.minorticks_off()
        ax.grid(alpha=0.25)
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
