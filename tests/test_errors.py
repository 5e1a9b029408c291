"""Bad arguments say what is wrong and where, in every way of fitting."""

import jax
import numpy as np
import pytest
import scipy.sparse

import jgen

X = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32)
Y = np.array([0, 0, 0, 1, 1, 1])
TIED = jgen.Gaussian("tied")
FITS = {
    "fit": lambda x, y, **options: jgen.fit(TIED, x, y, **options),
    "summarize": lambda x, y, **options: jgen.estimate(TIED, jgen.summarize(TIED, x, y, **options)),
    "fit_logistic": lambda x, y, **options: jgen.fit_logistic(x, y, **options)[0],
}


def spoiled(array, index, value):
    array = array.astype(np.float64)
    array[index] = value
    return array


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (spoiled(X, (4, 1), -np.inf), Y, {}, "x holds -inf in row 4, column 1"),
        (spoiled(X, (4, 1), 1e300), Y, {}, "row 4, column 1, but that is too large for float32"),
        (X, Y, {"weights": np.full(6, 3e38)}, "overflow float32"),
        (X, Y[:5], {}, r"x has 6 rows, so y must .* not \(5,\)"),
        (X[:0], Y[:0], {}, "x has no rows"),
        (X[:, 0], Y, {}, r"x\[:, None\]"),
        (X.astype(str), Y, {}, "x must hold real numbers"),
        (X, 2 * Y - 1, {}, "y is -1 in row 0"),
        (X, Y * (2**32 + 1), {}, "y is 4294967297 in row 3"),
        (X, Y + 1, {"num_classes": 2}, "y is 2 in row 3, but labels must be integers from 0 to 1"),
        (X, Y / 2, {}, "y is 0.5 in row 3"),
        (X, spoiled(Y, 2, np.nan), {}, "y is nan in row 2"),
        (X, np.array(list("aaabbb")), {}, "jgen.sklearn"),
        (X, Y[:, None], {}, r"row 0, but soft labels .* y.ravel\(\)"),
        (X, Y, {"weights": spoiled(np.ones(6), 2, -1)}, "weights is -1.0 in row 2"),
        (X, Y, {"weights": np.ones(5)}, "one number for each of the 6 rows"),
        (X, Y, {"weights": np.zeros(6)}, "weights are all zero"),
    ],
)
def test_bad_training_data(fit, x, y, options, message):
    with pytest.raises(ValueError, match=message):
        fit(x, y, **options)


@pytest.mark.parametrize("fit", [FITS["fit"], FITS["fit_logistic"]], ids=["fit", "fit_logistic"])
def test_bad_queries(fit):
    model = fit(X, Y)
    with pytest.raises(ValueError, match="x has 3 columns, but the model has 2"):
        model.predict(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="inf in row 5, column 0"):
        model.predict(spoiled(X, (5, 0), np.inf).astype(np.float32))


def test_a_bad_value_is_found_in_a_late_block():
    x = np.zeros((70_000, 40), np.float32)
    x[69_999, 39] = np.inf
    with pytest.raises(ValueError, match="row 69999, column 39"):
        jgen.fit(jgen.Gaussian("diag"), x, np.arange(70_000) % 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jgen.Gaussian("lda"), "covariance must be one of"),
        (lambda: jgen.Multinomial([1, 0]), r"alpha\[1\] is 0.0"),
        (lambda: jgen.Categorical(0.5), "num_levels"),
        (lambda: jgen.fit(TIED, X, Y, method="mle"), "method must be one of"),
        (lambda: jgen.fit(TIED, X, Y, class_prior=[0.5, 0.2]), "sum of class_prior"),
        (lambda: jgen.fit(TIED, X, Y, class_prior=[1.0]), "each of 2 classes"),
        (lambda: jgen.fit(jgen.Gaussian("diag"), spoiled(X, (5, 0), 3e38), Y), "Column 0 of x is too small in class 0"),
        (lambda: jgen.fit(TIED, scipy.sparse.csr_array(X), Y), "toarray"),
        (lambda: jgen.fit(jgen.Multinomial([1, 1, 1]), abs(X), Y), r"alpha has shape \(3,\)"),
        (lambda: jgen.fit(jgen.Product({"a": TIED}), {"b": X}, Y), r"keys \['a'\], but it has the keys \['b'\]"),
        (lambda: jgen.fit(jgen.Product({"a": TIED, "b": TIED}), {"a": X, "b": X[:5]}, Y), "a has 6, b has 5"),
        (lambda: jgen.fit_logistic(X, Y, l2=-1), "l2 must be"),
        (lambda: jgen.fit_logistic(X, Y, batch_size=2), "need an optimizer"),
        (lambda: jax.jit(lambda y: jgen.fit(TIED, X, y))(Y), "pass num_classes"),
        (lambda: jgen.estimate(jgen.Poisson(), jgen.summarize(TIED, X, Y)), "summary is of a Gaussian"),
        (lambda: jgen.merge(jgen.summarize(TIED, X, Y), jgen.summarize(TIED, X[:, :1], Y)), "1 columns"),
        (lambda: jgen.merge(*(jgen.summarize(jgen.Gaussian(c), X, Y) for c in ("tied", "diag"))), "covariance type"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
