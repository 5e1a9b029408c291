"""`python -m benchmarks.audit`: what each workload would cost a GPU, counted without one."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

import jgen
from benchmarks import data, tables
from benchmarks.counting import Counts, count
from jgen._data.dataset import labelled, unlabelled
from jgen._data.rows.base import kernel
from jgen._data.rows.loops import map_whole, reduce_whole
from jgen._generative import scores
from jgen._generative.bayes import estimate_rule
from jgen._generative.care import summary_kernel
from jgen._logistic.steps import objective, problem
from jgen._logistic.steps.rule import Features
from jgen._numerics.platform import sizes
from jgen._prediction import outputs
from jgen._programs import forget_programs

# What JAX takes of an 80 GB card, in float32 numbers.
_ROOM = 60 * 10**9 // 4
_OUTPUTS = {"probabilities": outputs.probabilities, "log-likelihood": scores.log_likelihood}


class Audit(NamedTuple):
    """The floor of `flops`, and the sizes in bytes that the other floors come from."""

    counts: Counts
    block_waits: float
    flops: float
    input: int
    output: int
    model: int


@dataclass(frozen=True)
class Workload:
    """Float32 rows that lie on the device. `operation` is a fit, a step of training or an output."""

    model: str
    operation: str
    rows: int
    columns: int
    classes: int

    def __str__(self) -> str:
        rows = f"{self.rows / 1e6:g}M" if self.rows >= 10**6 else self.rows
        return f"{rows} × {self.columns}, {self.classes:,} classes: {self.model} {self.operation}"

    def audit(self) -> Audit:
        """Traces the programs that a plain call runs on ordinary rows."""
        family = self._family()
        x = jax.ShapeDtypeStruct((self.rows, self.columns), np.float32)
        y = jax.ShapeDtypeStruct((self.rows,), np.int32)
        with (
            mock.patch.object(sizes, "accelerator_cells", lambda: _ROOM),
            mock.patch("jax.default_backend", lambda: "gpu"),
        ):
            try:
                return self._logistic(x, y) if family is None else self._generative(family, x, y)
            finally:
                # Their sizes are a GPU's.
                forget_programs()

    def _generative(self, family: Any, x: Any, y: Any) -> Audit:
        method: Any = "ml" if self.operation == "fit" and self.model in ("tied", "full", "diag") else "mean"

        def summarize(family: Any, x: Any, y: Any) -> Any:
            given = labelled(family, x, y, None, self.classes)
            rows: Any = given.whole(given.summary_cells()[0])
            return _hopefully(reduce_whole, summary_kernel(family, self.classes, quick=True), rows)

        def estimate(summary: Any) -> Any:
            return estimate_rule(family, summary[0], method, None, quick=True)[0]

        def evaluate(rule: Any, x: Any) -> Any:
            rows = unlabelled(family, x).whole(self.classes * self.columns, self.classes)
            return _hopefully(map_whole, kernel(_OUTPUTS[self.operation], rule), rows)

        first, summary = _counted(summarize, family, x, y)
        second, rule = _counted(estimate, summary)
        model = _bytes((summary, rule))
        if self.operation in _OUTPUTS:
            counts, values = _counted(evaluate, rule, x)
            counts.peak_bytes -= _bytes(values)
            return Audit(counts, counts.waits_in_loops, self._least_flops(), _bytes(x), _bytes(values), model)
        if self.operation == "step of EM":
            first = _counted(lambda rule, x, y: summarize(family.sharing_by(rule.density), x, y), rule, x, y)[0]
        both = Counts(**{name: value + getattr(second, name) for name, value in vars(first).items()})
        both.peak_bytes = max(first.peak_bytes, _bytes(summary) + second.peak_bytes)
        return Audit(both, first.waits_in_loops, self._least_flops(), _bytes((x, y)), model, model)

    def _logistic(self, x: Any, y: Any) -> Audit:
        def one_pass(compute: Any, x: Any, y: Any) -> Any:
            rows = labelled(Features(), x, y, None, self.classes).whole(self.classes * self.columns, 2 * self.classes)
            return _hopefully(reduce_whole, compute, rows)[0]

        def pose(x: Any, y: Any) -> Any:
            survey = one_pass(kernel(problem.survey_block, static=(True, self.classes)), x, y)
            posed, starts = problem.prepare(survey, problem.Penalty(jax.numpy.ones((), x.dtype), None), True)
            return kernel(objective.loss_and_gradient, posed, starts[1])

        compute = jax.eval_shape(pose, x, y)
        counts, gradient = _counted(one_pass, compute, x, y)
        return Audit(
            counts, counts.waits_in_loops, self._least_flops(), _bytes((x, y)), _bytes(gradient), _bytes(compute)
        )

    def _family(self) -> Any:
        if self.model in ("logistic", "multinomial"):
            return jgen.Multinomial() if self.model == "multinomial" else None
        learning: dict[str, Any] = {
            "mixture": jgen.Mixture(jgen.Gaussian("full"), _COMPONENTS),
            "binned": jgen.Binned(),
        }
        if self.model in learning:
            return jgen.learn(learning[self.model], *data.gaussian(2000, self.columns, self.classes))
        return jgen.Gaussian(self.model)  # type: ignore[arg-type]

    def _least_flops(self) -> float:
        """Symmetric and triangular products at half cost. Sums and look-ups need no product."""
        n, d, k = self.rows, self.columns, self.classes
        triangle = n * d * (d + 1)
        if self.operation in _OUTPUTS:
            whitening = triangle if self.operation == "log-likelihood" else 0
            return {"full": k * triangle, "diag": 4 * n * d * k}.get(self.model, 2 * n * d * k + whitening)
        # A Cholesky factor. The default prior also whitens each scatter matrix, and makes it tridiagonal.
        each = d**3 / 3 + (d**3 + 4 * d**3 / 3 if self.operation == "default fit" else 0)
        return {
            "tied": triangle + each,
            "full": triangle + k * each,
            "low-rank": triangle + each + 2 * n * d * _PROBES,
            "mixture": 2 * _COMPONENTS * triangle,
            "logistic": 4 * n * d * k,
        }.get(self.model, 0)


_COMPONENTS, _PROBES = 3, 32
_TALL, _EMBEDDINGS, _COUNTS = (10_000_000, 64, 10), (1_280_000, 768, 1000), (1_000_000, 512, 20)

HEADLINES = (
    *(Workload(model, job, *_TALL) for model in ("tied", "full", "diag") for job in ("fit", "probabilities")),
    *(Workload(model, job, *_EMBEDDINGS) for model in ("tied", "full") for job in ("fit", "default fit")),
    Workload("tied", "log-likelihood", *_EMBEDDINGS),
    Workload("full", "probabilities", 256, 768, 1000),
    *(Workload("multinomial", job, *_COUNTS) for job in ("fit", "probabilities")),
    Workload("logistic", "gradient", *_TALL),
)
OTHERS = (
    Workload("low-rank", "default fit", *_EMBEDDINGS),
    Workload("mixture", "step of EM", *_TALL),
    Workload("binned", "fit", *_TALL),
)


def _hopefully(loop: Callable[..., Any], compute: Any, rows: Any) -> Any:
    return loop(compute, rows.whole, rows.num_rows, rows.size, True)


def _counted(function: Callable[..., Any], *arguments: Any) -> tuple[Counts, Any]:
    program, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return count(program), results


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def table(workloads: Sequence[Workload]) -> str:
    def row(workload: Workload) -> dict[str, str]:
        counts, block_waits, flops, given, output, model = workload.audit()
        figures = {
            "GFLOP": counts.flops / 1e9,
            "floor": flops / 1e9,
            "split remainder": counts.remainder_flops / 1e9,
            "GB moved": counts.bytes_moved / 1e9,
            "its floor": (given + output) / 1e9,
            "Serial steps": counts.serial_steps,
            "Waits": counts.waits,
            "between blocks": block_waits,
            "Scatter-adds": counts.unordered_sums,
            "Peak GB": counts.peak_bytes / 1e9,
            "input + 3 models": (given + 3 * model) / 1e9,
        }
        return {"Workload": str(workload)} | {name: tables.number(round(value, 2)) for name, value in figures.items()}

    return tables.table(list(map(row, workloads)))


if __name__ == "__main__":
    print(table([each for each in HEADLINES + OTHERS if all(word in str(each) for word in sys.argv[1:])]))
