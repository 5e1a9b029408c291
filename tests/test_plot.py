import importlib
import io
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jgen
from jgen import plot
from jgen._prediction.metrics import Calibration
from jgen.conjugate import Beta, Dirichlet, Gamma, Normal, NormalInverseWishart

Y = np.repeat([0, 1, 2], 20)
X = np.random.default_rng(0).normal(size=(60, 2)) @ [[1, 0.6], [0, 1]] + np.array([[0, 0], [4, 1], [1, 5]])[Y]
AWKWARD = ["$5 or $\\bad{", "_hidden", "=\"a\" <b> & 'c'"]


@pytest.fixture
def ax():
    return Figure(figsize=(4, 3), dpi=40).subplots()


@pytest.fixture(scope="module")
def tied():
    return jgen.fit(jgen.Gaussian("tied"), X, Y, method="ml")


def drawn_text(ax):
    """The strings of the rendered figure. Mathematics would appear in pieces, or fail to parse."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture := io.StringIO(), format="svg")
    return [node.text for node in ElementTree.fromstring(picture.getvalue()).findall(".//{*}text")]


def test_borders_and_ellipses_are_the_models(ax, tied):
    assert plot.decision_regions(tied, X, Y, ax=ax) is ax
    reference = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y)
    contours = [artist for artist in ax.collections if isinstance(artist, ContourSet)]
    border = np.concatenate([path.vertices for contour in contours for path in contour.get_paths()])
    ranked = np.sort(reference.predict_proba(border))
    np.testing.assert_allclose(ranked[:, -1], ranked[:, -2], atol=0.02)
    assert len({frozenset(pair) for pair in np.argsort(reference.predict_proba(border))[:, 1:]}) == 3
    for line, mean in zip(ax.lines, reference.means_, strict=True):
        gaps = line.get_xydata() - mean
        np.testing.assert_allclose((gaps @ np.linalg.inv(reference.covariance_) * gaps).sum(1), 4, rtol=1e-4)


def test_regions_take_the_colour_of_their_class(ax, tied):
    plot.decision_regions(tied, X, Y, ax=ax)
    image, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    for points in ax.collections[-3:]:
        across, up = (points.get_offsets().mean(0) - [left, bottom]) / [right - left, top - bottom] * len(image)
        np.testing.assert_allclose(image[int(up), int(across), :3], points.get_facecolor()[0, :3])


def test_diagonal_ellipses_skip_missing_cells_and_absent_classes(ax):
    x = np.where(np.arange(120).reshape(60, 2) == 7, np.nan, X) * [1e-4, 1] + [0, 1.7e9]
    plot.decision_regions(jgen.fit(jgen.Gaussian("diag"), x, Y, num_classes=4, method="ml"), x, Y, ax=ax)
    for label, line in zip(range(3), ax.lines, strict=True):
        reach = np.ptp(line.get_xydata(), axis=0), line.get_xydata()[:-1].mean(0) - np.nanmean(x[label == Y], 0)
        np.testing.assert_allclose(reach / np.nanstd(x[label == Y], 0), [[4, 4], [0, 0]], atol=1e-3)


def test_projection_is_fishers(ax, tied):
    plot.projection(tied, X, Y, ax=ax)
    expected = LinearDiscriminantAnalysis(solver="eigen").fit(X, Y).transform(X)
    found = np.concatenate([points.get_offsets() for points in ax.collections])
    np.testing.assert_allclose(abs(found), abs(expected - expected.mean(0)), atol=1e-4)


def test_one_direction_gives_histograms_of_a_bounded_sample(ax):
    model = jgen.fit(jgen.Gaussian("tied"), X, Y // 2, method="ml")
    plot.projection(model, np.tile(X, (100, 1)), np.tile(Y // 2, 100), ax=ax)
    totals = [patch.get_data().values.sum() for patch in ax.patches]
    assert sum(totals) == 5000
    assert totals[0] / 5000 == pytest.approx(2 / 3, abs=0.01)


def test_confusion_counts(ax):
    predicted = np.random.default_rng(1).integers(0, 4, 60)
    plot.confusion_matrix(Y, predicted, ax=ax)
    expected = metrics.confusion_matrix(Y, predicted)
    found = {text.get_position(): int(text.get_text()) for text in ax.texts}
    assert found == {(column, row): expected[row, column] for row, column in np.argwhere(expected)}
    np.testing.assert_allclose(ax.images[0].get_array(), expected / 20)


def test_calibration_by_arithmetic(ax):
    y, probabilities = np.array([0, 1, 1, 1, 0]), np.array([[0.6, 0.4], [0.7, 0.3], [0.1, 0.9], [0, 1], [0.8, 0.2]])
    plot.calibration(y, np.pad(probabilities, ((0, 0), (0, 1))), bins=4, ax=ax)
    np.testing.assert_allclose(ax.collections[-1].get_offsets(), [[0.65, 0.5], [0.9, 1]])
    assert [bar.get_height() for bar in ax.patches] == [0, 0, 0.4, 0.6]
    assert ax.get_title() == "Calibration error 0.120"
    interval = stats.binomtest(3, 3).proportion_ci(method="wilson")
    np.testing.assert_allclose(ax.collections[0].get_segments()[1][:, 1], interval, rtol=1e-6)
    in_parts = Calibration.of(y[:1], probabilities[:1], 4) + Calibration.of(y[1:], probabilities[1:], 4)
    assert in_parts.error == pytest.approx(0.4 * 0.15 + 0.6 * 0.1)


def test_rare_events_that_were_missed_with_certainty_lie_far_from_the_diagonal(ax):
    plot.calibration([0] * 2 + [1] * 98, [[2e-4, 1 - 2e-4]] * 100, class_names=["$fraud$", "fine"], ax=ax)
    (point,) = ax.collections[-1].get_offsets()
    np.testing.assert_allclose(point, [2e-4, 0.02])
    across, up = (ax.transData + ax.transAxes.inverted()).transform(point)
    assert up - across > 0.2
    assert (ax.get_title(), ax.get_ylabel()) == ("Predicted 0.02%, observed 2.00%", "Observed rate of $fraud$, %")
    assert not ax.yaxis.label.get_parse_math()


@pytest.mark.parametrize(
    ("prior", "posterior", "expected"),
    [
        (Beta(0.5, 0.5), Beta(7.5, 3.5), stats.beta(7.5, 3.5)),
        (Gamma(0.001, 0.001), Gamma(9, 4), stats.gamma(9, scale=1 / 4)),
        (Normal(0, 1e8, 1), Normal(3, 0.25, 1), stats.norm(3, 0.5)),
    ],
)
def test_posterior_fills_the_plot_however_vague_the_prior(ax, prior, posterior, expected):
    grid, density = plot.prior_and_posterior(prior, posterior, ax=ax).lines[1].get_data()
    np.testing.assert_allclose(density, expected.pdf(grid), rtol=1e-6, atol=1e-12)
    assert expected.cdf(ax.get_xlim()[1]) - expected.cdf(ax.get_xlim()[0]) > 0.99
    assert np.ptp(ax.get_xlim()) < 100 * expected.std()
    assert 1 < ax.get_ylim()[1] / density.max() < 1.3


def test_dirichlet_intervals(ax):
    plot.prior_and_posterior(Dirichlet([1, 1, 1]), Dirichlet([1, 2, 5]), ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_xdata(), [1 / 8, 2 / 8, 5 / 8])
    # The first marginal is Beta(1, 7), whose distribution function is 1 − (1 − p)⁷.
    np.testing.assert_allclose(ax.collections[1].get_segments()[0][:, 0], 1 - np.array([0.975, 0.025]) ** (1 / 7))


@pytest.mark.parametrize(
    ("draw", "times"),
    [
        (lambda m, ax: plot.decision_regions(m, X, Y, class_names=AWKWARD, column_names=AWKWARD[:2], ax=ax), [2, 2, 1]),
        (lambda m, ax: plot.projection(m, X, Y, class_names=AWKWARD, ax=ax), [1, 1, 1]),
        (lambda m, ax: plot.confusion_matrix(Y, Y, class_names=AWKWARD, ax=ax), [2, 2, 2]),
        (lambda m, ax: plot.prior_and_posterior(*[Dirichlet([1, 1, 1])] * 2, outcome_names=AWKWARD, ax=ax), [1, 1, 1]),
    ],
    ids=["regions", "projection", "confusion", "dirichlet"],
)
def test_names_stay_text(ax, tied, draw, times):
    text = drawn_text(draw(tied, ax))
    assert [text.count(name) for name in AWKWARD] == times


def test_long_and_unprintable_names_fit_on_a_line(ax):
    plot.confusion_matrix([0], [1], class_names=["a" * 500 + "z", "two\nlines\0"], ax=ax)
    assert {"a" * 16 + "…" + "a" * 14 + "z", "two lines "} <= set(drawn_text(ax))


def test_without_axes_a_figure_is_made():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = plot.confusion_matrix([0], [0]).figure
    assert figure is pyplot.gcf()
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda m: plot.decision_regions(m.summary, X, Y), "Gaussian or logistic model fitted on two columns"),
        (lambda m: plot.decision_regions(m, X[:, :1], Y), "rows of 2 columns"),
        (lambda m: plot.decision_regions(m, X, Y[1:]), "one class for each of 60 rows"),
        (lambda m: plot.projection(m, X, Y - 1), r"y\[0\] is -1"),
        (lambda m: plot.projection(m, X, Y, class_names="ab"), "class_names must hold 3 names"),
        (lambda m: plot.projection(m.summary, X, Y), "needs a Gaussian"),
        (lambda m: plot.confusion_matrix([0, 1], [0, 2], class_names="ab"), r"predicted\[1\] is 2"),
        (lambda m: plot.confusion_matrix([0], [10**6]), "at most 4,096 classes"),
        (lambda m: plot.confusion_matrix([], []), "no rows"),
        (lambda m: plot.calibration([0], [[-0.1, -2.3]]), "must be 1, with no entry negative"),
        (lambda m: plot.calibration([0], [0.3]), "rows by classes"),
        (lambda m: plot.prior_and_posterior(Beta(1, 1), Beta([1, 2], 1)), r"posterior is a batch of shape \(2,\)"),
        (lambda m: plot.prior_and_posterior(*[NormalInverseWishart([0], 1, 3, [[1]])] * 2), "must both be a Beta"),
    ],
)
def test_bad_input_is_named(tied, draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(tied)


def test_missing_matplotlib_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "jgen.plot")
    with pytest.raises(ModuleNotFoundError, match="pip install"):
        importlib.import_module("jgen.plot")
