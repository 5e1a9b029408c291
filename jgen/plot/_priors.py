"""A prior beside its posterior."""

from collections.abc import Sequence

import jax
import numpy as np
from matplotlib.axes import Axes
from scipy import stats
from scipy.stats.distributions import rv_frozen

from jgen.conjugate import Beta, Dirichlet, Gamma, Normal
from jgen.plot._style import ACCENT, LITERAL, MUTED, axes, names

Prior = Beta | Dirichlet | Gamma | Normal

MOST_OUTCOMES = 50
_UNKNOWNS = {Beta: "Probability of a one", Dirichlet: "Probability", Gamma: "Rate", Normal: "Mean"}
# A vague prior is shown over no more than this many widths of the posterior, which would else be a line.
_MOST_WIDTHS = 3


def prior_and_posterior(
    prior: Prior, posterior: Prior, *, outcome_names: Sequence[object] | None = None, ax: Axes | None = None
) -> Axes:
    """Two densities of a `Beta`, `Gamma` or `Normal`; for a `Dirichlet`, each outcome's mean and 95% interval.

    Arguments:

    - `prior`: one distribution from `jgen.conjugate`, not a batch of them.
    - `posterior`: another of the same type.
    - `outcome_names`: for a `Dirichlet`, a name for each outcome, in place of its number.
    - `ax`: the axes to draw on. Left out, those of a new figure.

    >>> from matplotlib.figure import Figure
    >>> prior_and_posterior(Beta(2, 2), Beta(9, 5), ax=Figure().subplots()).get_xlabel()
    'Probability of a one'
    """
    if type(prior) not in _UNKNOWNS or type(posterior) is not type(prior):
        raise TypeError(
            "prior and posterior must both be a Beta, a Dirichlet, a Gamma or a Normal, "
            f"not a {type(prior).__name__} and a {type(posterior).__name__}."
        )
    before, after = _marginals(prior, "prior"), _marginals(posterior, "posterior")
    if isinstance(prior, Dirichlet):
        ax = _intervals(before, after, outcome_names, ax)
    elif outcome_names is not None:
        raise ValueError("Only a Dirichlet has outcome_names.")
    else:
        ax = _densities(before, after, axes(ax))
    ax.set_xlabel(_UNKNOWNS[type(prior)])
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
    return ax


def _marginals(belief: Prior, name: str) -> rv_frozen:
    """The belief as a SciPy distribution, which has quantiles."""
    belief = jax.tree.map(lambda a: np.asarray(a, np.float64), belief)
    shape = jax.tree.leaves(belief)[0].shape
    if batch := shape[:-1] if isinstance(belief, Dirichlet) else shape:
        raise ValueError(f"{name} is a batch of shape {batch}. Pick one with jax.tree.map(lambda a: a[index], {name}).")
    if isinstance(belief, Dirichlet):
        return stats.beta(belief.concentration, belief.concentration.sum() - belief.concentration)
    if isinstance(belief, Beta):
        return stats.beta(belief.alpha, belief.beta)
    if isinstance(belief, Gamma):
        return stats.gamma(belief.shape, scale=1 / belief.rate)
    return stats.norm(belief.mean(), np.sqrt(belief.variance()))


def _densities(before: rv_frozen, after: rv_frozen, ax: Axes) -> Axes:
    (start, stop), (low, high) = before.interval(0.99), after.interval(0.9998)
    if stop - start > 2 * _MOST_WIDTHS * (high - low):
        start, stop = np.clip([start, stop], low - _MOST_WIDTHS * (high - low), high + _MOST_WIDTHS * (high - low))
    left, right = min(start, low), max(stop, high)
    first, last = after.support()
    near = (right - left) / 10
    left, right = first if left - first < near else left, last if last - right < near else right
    grid = np.unique([np.linspace(*ends, 300) for ends in ((left, right), (start, stop), (low, high))])
    for belief, colour, line, label in ((before, MUTED, "--", "Prior"), (after, ACCENT, "-", "Posterior")):
        density = np.exp(belief.logpdf(grid))
        ax.plot(grid, density, line, color=colour, label=label)
        ax.fill_between(grid, density, color=colour, alpha=0.15, linewidth=0)
    # A density may rise without bound at the edge of its support, so the scale leaves the edges out.
    inside = np.append(np.linspace(left, right, 50)[1:-1], after.median())
    ax.set(xlim=(left, right), ylim=(0, 1.15 * max(b.pdf(inside).max() for b in (before, after))), ylabel="Density")
    return ax


def _intervals(before: rv_frozen, after: rv_frozen, outcome_names: Sequence[object] | None, ax: Axes | None) -> Axes:
    count = len(before.args[0])
    if count != len(after.args[0]) or not 2 <= count <= MOST_OUTCOMES:
        raise ValueError(
            f"prior and posterior need the same number of outcomes, from 2 to {MOST_OUTCOMES}, "
            f"not {count} and {len(after.args[0])}."
        )
    labels, ax = names(outcome_names, count, "outcome_names"), axes(ax)
    for belief, colour, offset, label in ((before, MUTED, -0.14, "Prior"), (after, ACCENT, 0.14, "Posterior")):
        rows = np.arange(count) + offset
        ax.hlines(rows, *belief.interval(0.95), color=colour, alpha=0.5, linewidth=3)
        ax.plot(belief.mean(), rows, "o", color=colour, label=label)
    ax.set_yticks(range(count), labels, **LITERAL)
    ax.set(xlim=(0, None), ylim=(count - 0.5, -0.5))
    return ax
