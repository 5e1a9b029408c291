"""What a traced program would cost a GPU, counted from its jaxpr.

This is a model of XLA, not a measurement. Elementwise work and changes of layout fuse into whatever reads them, and
every other operation is a kernel that reads its inputs and writes its outputs once.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
from jax.extend.core import Literal

from jgen._numerics.platform.gram import REMAINDER

_LIBRARY_CALLS = {"dot_general", "cholesky", "triangular_solve", "eigh", "sort", "optimization_barrier"}
_VIEWS = {"reshape", "squeeze", "transpose", "stop_gradient", "copy"}
_PARTIAL_READS = {"slice", "dynamic_slice", "gather", "split"}


@dataclass
class Counts:
    """Along the path of ordinary rows, but `peak_bytes` is of any path, and leaves out the arguments.

    `flops` are those of products and factorisations. `unordered_sums` are scatter-adds of floats.
    """

    flops: float = 0
    remainder_flops: float = 0
    bytes_moved: float = 0
    serial_steps: float = 0
    waits: float = 0
    waits_in_loops: float = 0
    unordered_sums: float = 0
    peak_bytes: float = 0
    decompositions: float = 0


@dataclass(eq=False)
class _Buffer:
    size: int
    born: int
    last_read: int


@dataclass
class _Value:
    """Either in a `buffer`, or worked out by its reader from so many bytes of each of `sources`."""

    size: int
    buffer: _Buffer | None = None
    sources: dict[_Buffer, int] = field(default_factory=dict)

    @property
    def reads(self) -> dict[_Buffer, int]:
        return self.sources if self.buffer is None else {self.buffer: self.size}


def count(program: Any) -> Counts:
    """`program` is what `jax.make_jaxpr` returns."""
    walk = _Walk()
    arguments = [_Value(size, _Buffer(0, 0, 0)) for size in map(_size, program.jaxpr.invars)]
    walk.keep(walk.stored(walk.run(program, arguments, 1, False), 1))
    changes: Counter[int] = Counter()
    for buffer in walk.buffers:
        changes[buffer.born] += buffer.size
        changes[buffer.last_read + 1] -= buffer.size
    held = 0
    for time in sorted(changes):
        held += changes[time]
        walk.counts.peak_bytes = max(walk.counts.peak_bytes, held)
    return walk.counts


class _Walk:
    """`times` is how often an equation runs, which is 0 in a branch that ordinary rows do not take."""

    def __init__(self) -> None:
        self.counts, self.clock = Counts(), 0
        self.buffers: list[_Buffer] = []

    def run(self, program: Any, arguments: Sequence[_Value], times: int, looping: bool) -> list[_Value]:
        jaxpr = getattr(program, "jaxpr", program)
        values = dict(zip(jaxpr.invars, arguments, strict=True))

        def read(variable: Any) -> _Value:
            return _Value(0) if isinstance(variable, Literal) or variable not in values else values[variable]

        for equation in _needed(jaxpr):
            results = self._step(equation, list(map(read, equation.invars)), times, looping)
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _step(self, equation: Any, inputs: list[_Value], times: int, looping: bool) -> list[_Value]:
        name, params, sizes = equation.primitive.name, equation.params, list(map(_size, equation.outvars))
        if name == "cond":
            return self._branch(params, inputs[1:], times, looping)
        if name in ("scan", "while"):
            return (self._scan if name == "scan" else self._while)(equation, self.stored(inputs, times), times, looping)
        if name == "in_float64":
            with jax.enable_x64(True):
                inner = jax.make_jaxpr(partial(params["step"], True))(*(each.aval for each in equation.invars))
            return self.run(inner, inputs, times, looping)
        if called := next((params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in params), None):
            return self.run(called, inputs, times, looping)
        if name in _LIBRARY_CALLS:
            return self._library_call(equation, self.stored(inputs, times), times)
        if name.startswith("scatter") or name == "dynamic_update_slice":
            self.counts.unordered_sums += times * (name == "scatter-add" and equation.outvars[0].aval.dtype.kind == "f")
            target = self.stored(inputs[:1], times)
            self._kernel(inputs[1:], [], times)
            self.counts.bytes_moved += times * max(value.size for value in inputs[1:])
            self.keep(target)
            return target
        if name.startswith(("reduce_", "arg", "cum")) and name != "reduce_precision":
            return self._kernel(inputs, sizes, times)
        if name in _VIEWS or (name == "broadcast_in_dim" and sizes[0] == inputs[0].size):
            return inputs[:1]
        sources = _all_reads(inputs)
        if name in _PARTIAL_READS:
            share = min(1, max(sizes) / max(1, inputs[0].size))
            sources |= {buffer: math.ceil(size * share) for buffer, size in inputs[0].reads.items()}
        return [_Value(size, None, sources) for size in sizes]

    def _library_call(self, equation: Any, inputs: list[_Value], times: int) -> list[_Value]:
        if equation.primitive.name == "optimization_barrier":
            return inputs
        if REMAINDER in str(equation.source_info.name_stack):
            self.counts.remainder_flops += times * _flops(equation)
        else:
            self.counts.flops += times * _flops(equation)
        if equation.primitive.name == "eigh":
            self.counts.decompositions += times * math.prod(equation.invars[0].aval.shape[:-2])
        return self._kernel(inputs, list(map(_size, equation.outvars)), times)

    def _branch(self, params: Any, inputs: list[_Value], times: int, looping: bool) -> list[_Value]:
        branches = params["branches"]
        if platforms := params.get("branches_platforms"):
            chosen = next(place for place, names in enumerate(platforms) if names is None or "cuda" in names)
            return self.run(branches[chosen], inputs, times, looping)
        self._wait(times, looping)
        inputs = self.stored(inputs, times)
        # The rare branch is the true one.
        for branch in branches[1:]:
            self.stored(self.run(branch, inputs, 0, looping), 0)
        return self.stored(self.run(branches[0], inputs, times, looping), times)

    def _scan(self, equation: Any, inputs: list[_Value], times: int, looping: bool) -> list[_Value]:
        body, length = equation.params["jaxpr"], equation.params["length"]
        self.counts.serial_steps += times * length * (length > 1)
        # What is scanned over is larger outside the body than inside, and so is what is stacked.
        arguments = [
            value if value.size == size else _Value(size, None, dict.fromkeys(value.reads, size))
            for value, size in zip(inputs, map(_size, body.jaxpr.invars), strict=True)
        ]
        pairs = zip(equation.outvars, body.jaxpr.outvars, strict=True)
        stacks = [self._kernel([], [_size(a)], 0)[0] if _size(a) > _size(b) else None for a, b in pairs]
        results = self.stored(self.run(body, arguments, times * length, looping or length > 1), times * length)
        results = [stack or result for stack, result in zip(stacks, results, strict=True)]
        self.keep(inputs + results)
        return results

    def _while(self, equation: Any, inputs: list[_Value], times: int, looping: bool) -> list[_Value]:
        """Ordinary rows take one turn."""
        self._wait(2 * times, looping)
        body, skipped = equation.params["body_jaxpr"], equation.params["cond_nconsts"]
        results = self.stored(self.run(body, inputs[skipped:], times, looping), times)
        self.keep(inputs + results)
        return results

    def _wait(self, times: int, looping: bool) -> None:
        self.counts.waits += times
        self.counts.waits_in_loops += times * looping

    def _kernel(self, inputs: Sequence[_Value], sizes: Sequence[int], times: int) -> list[_Value]:
        self.clock += 1
        self.keep(inputs)
        self.counts.bytes_moved += times * (sum(_all_reads(inputs).values()) + sum(sizes))
        self.buffers += (new := [_Buffer(size, self.clock, self.clock) for size in sizes])
        return [_Value(buffer.size, buffer) for buffer in new]

    def stored(self, values: Sequence[_Value], times: int) -> list[_Value]:
        for value in values:
            if value.buffer is None:
                value.buffer = self._kernel([value], [value.size], times)[0].buffer
        return list(values)

    def keep(self, values: Sequence[_Value]) -> None:
        for buffer in _all_reads(values):
            buffer.last_read = self.clock


def _all_reads(values: Sequence[_Value]) -> dict[_Buffer, int]:
    reads: dict[_Buffer, int] = {}
    for value in values:
        reads |= {buffer: max(size, reads.get(buffer, 0)) for buffer, size in value.reads.items()}
    return reads


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the results depend on."""
    wanted, kept = {id(variable) for variable in jaxpr.outvars}, []
    for equation in reversed(jaxpr.eqns):
        if any(id(variable) in wanted for variable in equation.outvars):
            wanted.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def _size(variable: Any) -> int:
    return variable.aval.size * variable.aval.dtype.itemsize


def _flops(equation: Any) -> float:
    first, result = equation.invars[0].aval, equation.outvars[0].aval
    if equation.primitive.name == "dot_general":
        return 2 * result.size * math.prod(first.shape[axis] for axis in equation.params["dimension_numbers"][0][0])
    cubes = {"cholesky": 1 / 3, "triangular_solve": 1, "eigh": 9, "sort": 0}[equation.primitive.name]
    return cubes * max(each.aval.size for each in equation.invars) * first.shape[-1]
