"""The few steps of the hand-written baselines that NumPy and PyTorch do best in different ways."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import lapack


class NumPy:
    xp = np
    block_cells = 2**19

    def floats(self, array: Any) -> Any:
        return array.astype(np.float32, copy=False)

    def order(self, y: Any, classes: int) -> Any:
        return np.argsort(y.astype(np.min_scalar_type(classes)), kind="stable")

    def class_sums(self, x: Any, y: Any, classes: int) -> Any:
        if scipy.sparse.issparse(x):
            cells = np.repeat(y * x.shape[1], np.diff(x.indptr)) + x.indices
            return self.floats(np.bincount(cells, x.data, classes * x.shape[1]).reshape(classes, -1))
        members = scipy.sparse.csc_array((np.ones(len(y), np.float32), y, np.arange(len(y) + 1)), (classes, len(y)))
        return members @ x

    def linear(self, x: Any, weights: Any) -> Any:
        """Stored class by class, because NumPy reduces slowly along a short last axis."""
        return x @ weights.T if scipy.sparse.issparse(x) else (weights @ x.T).T

    def lookup_sum(self, table: Any, cells: Any) -> Any:
        starts = np.arange(0, cells.size + 1, cells.shape[1], dtype=np.int32)
        hits = np.ones(cells.size, np.float32), cells.ravel(), starts
        return np.asfortranarray(scipy.sparse.csr_array(hits, (len(cells), len(table))) @ table)

    def whiteners(self, covariances: Any) -> Any:
        return np.stack([lapack.strtri(lapack.spotrf(each, lower=True)[0], lower=True)[0] for each in covariances])

    def softmax(self, scores: Any) -> Any:
        scores -= scores.max(1, keepdims=True)
        np.exp(scores, out=scores)
        return np.divide(scores, scores.sum(1, keepdims=True), out=scores)


@dataclass
class Torch:
    """`xp` is the torch module. Class sums are a scatter, or with `one_hot` a matrix product."""

    xp: Any
    one_hot: bool
    block_cells = 2**28

    def floats(self, array: Any) -> Any:
        return array.float()

    def order(self, y: Any, classes: int) -> Any:
        return y.argsort()

    def class_sums(self, x: Any, y: Any, classes: int) -> Any:
        if self.one_hot:
            return (self.xp.arange(classes, device=y.device)[:, None] == y).float() @ x
        return x.new_zeros(classes, x.shape[1]).index_add_(0, y, x)

    def linear(self, x: Any, weights: Any) -> Any:
        return x @ weights.T

    def lookup_sum(self, table: Any, cells: Any) -> Any:
        return self.xp.nn.functional.embedding_bag(cells, table, mode="sum")

    def whiteners(self, covariances: Any) -> Any:
        identity = self.xp.eye(covariances.shape[-1], device=covariances.device)
        return self.xp.linalg.solve_triangular(self.xp.linalg.cholesky(covariances), identity, upper=False)

    def softmax(self, scores: Any) -> Any:
        return scores.softmax(1)
