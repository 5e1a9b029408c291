"""Missing cells, sampling, unlabelled rows, novelty and changes to a model, beside the obvious way to do each."""

import csv
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import special, stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB

import jgen
from benchmarks import data
from benchmarks.case import Case, Figures, Side


def build(task: str, **shape: Any) -> Case | Figures:
    tasks: dict[str, Callable[..., Case | Figures]] = {
        "marginalise": _marginalise,
        "impute": _impute,
        "missing fit": _missing_fit,
        "sample": _sample,
        "unlabelled": _unlabelled,
        "distances": _distances,
        "decide": _decide,
        "new class": _new_class,
        "sms": _sms,
        "held-out digit": _held_out_digit,
    }
    return tasks[task](**shape)


def _with_holes(x: np.ndarray, patterns: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    masks = rng.random((patterns, x.shape[1])) < 0.15
    return np.where(masks[rng.integers(patterns, size=len(x))], np.nan, x)


def _by_pattern(x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows of each pattern, and its observed columns."""
    packed = np.packbits(np.isnan(x), 1)
    _, which, sizes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True)
    for rows in np.split(np.argsort(which), sizes.cumsum()[:-1]):
        yield rows, ~np.isnan(x[rows[0]])


def _parameters(model: jgen.Classifier) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    density: Any = model.density
    return np.array(density.means, float), np.array(density.covariance, float), np.log(model.class_prior)


def _marginalise(rows: int, columns: int, classes: int, patterns: int) -> Case:
    x, y = data.gaussian(rows, columns, classes)
    model, holed = jgen.fit(jgen.Gaussian("full"), x, y), _with_holes(x, patterns)
    means, covariances, log_prior = _parameters(model)

    def peer() -> np.ndarray:
        joint = np.empty((rows, classes))
        for own, seen in _by_pattern(holed):
            cells = holed[own][:, seen]
            for c in range(classes):
                joint[own, c] = stats.multivariate_normal.logpdf(cells, means[c, seen], covariances[c][seen][:, seen])
        return special.softmax(joint + log_prior, axis=1)

    return Case([Side("jgen", lambda: model.predict_proba(holed))], [Side("SciPy by pattern", peer)])


def _impute(rows: int, columns: int, classes: int, patterns: int) -> Case:
    x, y = data.gaussian(rows, columns, classes)
    model, holed = jgen.fit(jgen.Gaussian("tied"), x, y), _with_holes(x, patterns)
    means, covariance, log_prior = _parameters(model)

    def peer() -> np.ndarray:
        filled = holed.copy()
        for own, seen in _by_pattern(holed):
            cells, precision = holed[own][:, seen], np.linalg.inv(covariance[seen][:, seen])
            weights = means[:, seen] @ precision
            centres = special.softmax(cells @ weights.T - (weights * means[:, seen]).sum(1) / 2 + log_prior, 1) @ means
            slopes = precision @ covariance[seen][:, ~seen]
            filled[np.ix_(own, ~seen)] = centres[:, ~seen] + (cells - centres[:, seen]) @ slopes
        return filled

    return Case([Side("jgen", lambda: model.impute(holed))], [Side("NumPy by pattern", peer)])


def _missing_fit(rows: int, columns: int, classes: int, patterns: int) -> Case:
    """Both sides stop once the covariance moves by less than about 1e-4 of its scale."""
    x, y = data.gaussian(rows, columns, classes)
    holed = _with_holes(x, patterns)

    def peer() -> np.ndarray:
        means = np.array([np.nanmean(holed[y == c], 0) for c in range(classes)])
        covariance, groups, filled = np.diag(np.nanvar(holed - means[y], 0)), list(_by_pattern(holed)), holed.copy()
        while True:
            scatter = np.zeros_like(covariance)
            for own, seen in groups:
                slopes, centres = np.linalg.solve(covariance[seen][:, seen], covariance[seen][:, ~seen]), means[y[own]]
                filled[np.ix_(own, ~seen)] = centres[:, ~seen] + (holed[own] - centres)[:, seen] @ slopes
                spread = covariance[~seen][:, ~seen] - covariance[~seen][:, seen] @ slopes
                scatter[np.ix_(~seen, ~seen)] += len(own) * spread
            means = np.array([filled[y == c].mean(0) for c in range(classes)])
            gaps, before = filled - means[y], covariance
            covariance = (scatter + gaps.T @ gaps) / rows
            if abs(covariance - before).max() < 1e-4 * covariance.diagonal().mean():
                return covariance

    ours = Side("jgen", lambda: jgen.fit(jgen.Gaussian("tied"), holed, y, method="ml"), lambda m: m.density.covariance)
    return Case([ours], [Side("NumPy EM", peer)], tolerance=1e-2)


def _sample(rows: int, columns: int, classes: int) -> Case:
    """Draws are checked by each class's variances, within their sampling error."""
    x, y = data.gaussian(rows, columns, classes)
    model, rng = jgen.fit(jgen.Gaussian("full"), x, y), np.random.default_rng(0)
    means, covariances, _ = _parameters(model)

    def peer() -> np.ndarray:
        drawn = np.empty_like(x)
        for c in range(classes):
            drawn[y == c] = rng.multivariate_normal(means[c], covariances[c], (y == c).sum(), method="cholesky")
        return drawn

    def ratios(drawn: Any) -> np.ndarray:
        squares = (np.asarray(drawn) - means[y]) ** 2
        return np.array([squares[y == c].mean(0) / covariances[c].diagonal() for c in range(classes)])

    error = 5 * (2 * classes / rows) ** 0.5
    ours = Side("jgen", lambda: model.sample(jax.random.key(0), y), ratios)
    expected = np.ones((classes, columns))
    return Case([ours], [Side("NumPy", peer, ratios)], reference=expected, tolerance=error, peer_tolerance=error)


def _unlabelled(rows: int, columns: int, classes: int, steps: int) -> Case:
    """As many steps of EM on both sides, with a tenth of the rows labelled."""
    x, y = data.documents(rows, columns, classes)
    known = np.arange(rows) < rows // 10

    def ours() -> Any:
        with warnings.catch_warnings(action="ignore", category=jgen.ConvergenceWarning):
            return jgen.fit_em(jgen.Multinomial(), x, np.where(known, y, -1), max_steps=steps, tolerance=0)[0]

    def peer() -> Any:
        model = MultinomialNB().fit(x[known], y[known])
        for _ in range(steps):
            shares = np.where(known[:, None], np.eye(classes)[y], model.predict_proba(x))
            counts = (x.T @ shares).T + 1
            model.feature_log_prob_ = np.log(counts / counts.sum(1, keepdims=True))
            model.class_log_prior_ = np.log(shares.mean(0))
        return model

    def answer(model: Any) -> Any:
        return model.predict_proba(x[:1000])

    return Case([Side("jgen", ours, answer)], [Side("scikit-learn in a loop", peer, answer)], tolerance=1e-3)


def _distances(rows: int, columns: int, classes: int) -> Case:
    """The least relative Mahalanobis distance of each row, for each column."""
    x, y = data.gaussian(rows, columns, classes)
    model, exact = jgen.fit(jgen.Gaussian("tied"), x, y, method="ml"), x.astype(float)
    means = np.array([exact[y == c].mean(0) for c in range(classes)])
    within = EmpiricalCovariance(assume_centered=True).fit(exact - means[y])
    total = EmpiricalCovariance().fit(exact)

    def peer() -> np.ndarray:
        gaps = [x - mean for mean in (*means, total.location_)]
        precisions = [*[within.precision_] * classes, total.precision_]
        squares = np.column_stack([((gap @ own) * gap).sum(1) for gap, own in zip(gaps, precisions, strict=True)])
        return squares[:, :-1] - squares[:, -1:]

    def answer(distances: Any) -> np.ndarray:
        return np.min(distances, 1) / columns

    ours = Side("jgen", lambda: model.mahalanobis(x, relative=True), answer)
    return Case([ours], [Side("NumPy", peer, answer)])


def _decide(rows: int, columns: int, classes: int) -> Case:
    """New class priors, then decisions under a cost matrix, checked by their mean cost."""
    x, y = data.gaussian(rows, columns, classes)
    rng = np.random.default_rng(0)
    prior, costs = rng.dirichlet(np.full(classes, 5)), rng.random((classes, classes)) * (1 - np.eye(classes))
    model, other = jgen.fit(jgen.Gaussian("tied"), x, y, method="ml"), LinearDiscriminantAnalysis("lsqr").fit(x, y)

    def cost(actions: Any) -> float:
        return costs[y, np.asarray(actions)].mean()

    ours = Side("jgen", lambda: jgen.with_class_prior(model, prior).decide(x, costs), cost)
    peer = Side("scikit-learn", lambda: (other.predict_proba(x) * (prior / other.priors_) @ costs).argmin(1), cost)
    return Case([ours], [peer])


def _new_class(rows: int, columns: int, classes: int) -> Case:
    x, y = data.gaussian(rows, columns, classes)
    new = y == classes - 1
    model, new_x, new_y = jgen.fit(jgen.Gaussian("tied"), x[~new], y[~new], method="ml"), x[new], y[new]

    def answer(model: Any) -> Any:
        return model.predict_proba(x[:1000])

    peer = Side("scikit-learn refit", lambda: LinearDiscriminantAnalysis("lsqr").fit(x, y), answer)
    return Case([Side("jgen", lambda: jgen.update(model, new_x, new_y), answer)], [peer])


def _sms(labels: int, draws: int, unlabelled_weights: list[float]) -> Figures:
    """Test accuracy where only `labels` training messages, drawn in proportion to the classes, keep their label."""
    with open(data.reference_file("sms_spam"), encoding="utf-8", newline="") as file:
        label, split, text = map(np.array, zip(*list(csv.reader(file))[1:], strict=True))
    train, y = split == "train", (label == "spam").astype(int)
    x = CountVectorizer().fit(text[train]).transform(text)
    scores = np.empty((draws, len(unlabelled_weights)))
    for draw in range(draws):
        hidden = y[train]
        hidden[train_test_split(np.arange(len(hidden)), train_size=labels, stratify=hidden, random_state=draw)[1]] = -1
        for i, weight in enumerate(unlabelled_weights):
            model, _ = jgen.fit_em(jgen.Multinomial(), x[train], hidden, unlabelled_weight=weight)
            scores[draw, i] = 100 * (np.asarray(model.predict(x[~train])) == y[~train]).mean()
    summaries = [f"{own.mean():.1f} ({own.min():.1f} to {own.max():.1f})" for own in scores.T]
    return Figures({f"accuracy % at weight {w}": text for w, text in zip(unlabelled_weights, summaries, strict=True)})


def _held_out_digit(covariance: Any, digits: int) -> Figures:
    """The mean AUROC for telling test images of a digit that was left out of training from the others."""
    x, queries, y, truth = train_test_split(*load_digits(return_X_y=True), test_size=0.5, random_state=0)
    areas = []
    for digit in range(digits):
        model = jgen.fit(jgen.Gaussian(covariance), x, y, weights=y != digit)
        distances = (np.min(model.mahalanobis(queries, relative=relative), 1) for relative in (False, True))
        areas.append([roc_auc_score(truth == digit, own) for own in (-model.log_density(queries), *distances)])
    names = "AUROC of log p(x)", "AUROC of Mahalanobis", "AUROC of relative Mahalanobis"
    return Figures(dict(zip(names, np.mean(areas, 0).round(3).tolist(), strict=True)))
