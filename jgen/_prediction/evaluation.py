"""Running a rule over rows, and saying why a row has no answer."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jgen._data import diagnosis
from jgen._data.dataset import Dataset, check_widths, unlabelled
from jgen._data.holes import has_missing, in_pattern_order, unskipped_parts
from jgen._data.rows.base import Kernel, Rows, kernel
from jgen._data.rows.host import HostRows
from jgen._data.rows.placement import fetch
from jgen._data.rows.workers import one_blas_thread
from jgen._numerics.checks import is_traced, transforming
from jgen._numerics.control import surely_false
from jgen._numerics.errors import DataError
from jgen._numerics.growing import rounded_sizes
from jgen._numerics.platform.float64 import in_float64, precision_of
from jgen._numerics.transfer import placed
from jgen._numerics.wide import unfoldable
from jgen._prediction import outputs
from jgen._prediction.batch_axes import as_matrices, naming_rows
from jgen._prediction.padding import map_complete_rows

if TYPE_CHECKING:
    from jgen._prediction.model import Model

Output = Callable[[Any, PyTree], tuple[Array, Array]]

# Beyond this many numbers, reading the model no longer weighs against computing with it.
_MOST_MODEL_CELLS = 2**20
# The outputs that take a sparse cell split over several entries, unless the method is predictive.
_LINEAR = outputs.labels, outputs.probabilities, outputs.log_probabilities, outputs.logits


def evaluate(model: "Model", output: Output, x: PyTree, rule: PyTree = None, *, incomplete: bool = False) -> Any:
    """One of `outputs` for every row, of `rule` or else the model's. The result may be a NumPy array.

    `x` may be a single row, or have several leading axes. `incomplete` says that cells are likely to be missing.
    """
    x, batch = as_matrices(model.widths, x)
    if batch is None:
        return _evaluate(model, output, x, rule, incomplete)
    with precision_of(model.dtype), naming_rows(batch):
        values = _evaluate(model, output, x, rule, incomplete)
        return values.reshape(batch + values.shape[1:])


def _evaluate(model: "Model", output: Output, x: PyTree, rule: PyTree, incomplete: bool) -> Any:
    rule = model.rule if rule is None else rule
    rule = unfoldable(rule) if transforming() else rule
    method = getattr(model, "method", "mean")
    linear = output in _LINEAR and method != "predictive"
    dtype, num_classes = model.dtype, model.num_classes
    with precision_of(dtype):
        data = unlabelled(model.reader, x, dtype, whole_cells=not linear)
        check_widths(data.widths, model.widths, "the model")
        if data.num_rows == 0:
            raise DataError("x has no rows.")
        cells = min(_MOST_MODEL_CELLS, num_classes * sum(width or 1 for _, width in data.widths))
        rows = partial(data.rows, cells, num_classes)
        if data.dtype != dtype:
            output = _in_model_precision(output)
        if transforming():
            complete = unskipped_parts(data.reader) and surely_false(has_missing(data))
            values, failed = rows().map(kernel(output, rule if complete else _marginal(rule)))
        elif incomplete and unskipped_parts(data.reader):
            values, failed = _by_pattern(data, rows(), kernel(output, _marginal(rule)))
        else:
            values, failed = map_complete_rows(output, rule, method, data, num_classes, cells)
            # Complete rows never pay for compiling the marginals.
            if failed and len({jax.tree.structure(rule), jax.tree.structure(marginal := _marginal(rule))}) > 1:
                values, failed = _by_pattern(data, rows(), kernel(output, rounded_sizes(marginal)), values)
        if is_traced(failed) or not failed:
            return values
        diagnosis.raise_for_entries(data, fitting=False)
    if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(model.rule)):
        raise DataError("The model is NaN: its fit failed under a transformation. Fit outside it to see why.")
    raise DataError(
        "Row {row} of x is impossible under every class, or too far from all of them for this precision. "
        'For counts and categories, use method="mean" with alpha above 0.',
        {"row": int(_unanswered(fetch(values)).argmax())},
    )


def on_device(values: Any) -> Array:
    if not isinstance(values, np.ndarray):
        return values
    with precision_of(values.dtype):
        return placed(values)  # type: ignore[return-value]


@cache
def _in_model_precision(output: Output) -> Output:
    """For a float64 model under a transformation with x64 off, whose rows and results must be float32."""
    return partial(in_float64, output)


def _marginal(rules: PyTree) -> PyTree:
    def is_rule(node: object) -> bool:
        return isinstance(node, outputs.Rule)

    return jax.tree.map(lambda node: node.marginal() if is_rule(node) else node, rules, is_leaf=is_rule)


def _unanswered(values: np.ndarray) -> np.ndarray:
    return (np.isnan(values) if values.dtype.kind == "f" else values == -1).reshape(len(values), -1).any(1)


def _by_pattern(data: Dataset, rows: Rows, compute: Kernel, earlier: Any = None) -> tuple[Any, Any]:
    """`rows.map(compute)` for incomplete rows. On the host, those that `earlier` answered are left alone."""
    if not isinstance(rows, HostRows):
        return rows.map(compute)
    values = None if earlier is None else np.array(earlier)
    lacking = np.arange(data.num_rows) if values is None else np.flatnonzero(_unanswered(values))
    with one_blas_thread():
        return rows.only(in_pattern_order(data, lacking)).map(compute, values)
