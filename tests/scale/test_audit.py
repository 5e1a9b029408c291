"""The counted cost of each headline workload on a GPU, and the counting itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from benchmarks import audit
from benchmarks.counting import count

MATRIX = np.ones((100, 10), np.float32)


def counted(function):
    return count(jax.make_jaxpr(function)(MATRIX))


def test_elementwise_work_is_stored_only_for_a_product():
    total, product = counted(lambda x: jnp.exp(x - 1).sum()), counted(lambda x: (z := x - 1).T @ z)
    assert (total.flops, total.bytes_moved, total.peak_bytes) == (0, 4004, 4)
    assert (product.flops, product.bytes_moved, product.peak_bytes) == (20_000, 3 * 4000 + 400, 4400)


def test_a_loop_multiplies_its_work_and_its_waits():
    def step(total, rows):
        return total + lax.cond(rows.sum() > 0, lambda: jnp.eye(10), lambda: rows.T @ rows), None

    found = counted(lambda x: lax.scan(step, jnp.zeros((10, 10)), x.reshape(5, 20, 10))[0])
    assert (found.flops, found.serial_steps, found.waits_in_loops) == (20_000, 5, 5)


def test_only_a_gpus_branch_counts():
    found = counted(lambda x: lax.platform_dependent(cpu=lambda: x.T @ x, default=lambda: jnp.linalg.eigh(x[:10])[1]))
    assert (found.flops, found.decompositions, found.waits) == (9000, 1, 0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("workload", audit.HEADLINES + audit.OTHERS, ids=str)
def test_arithmetic_waits_and_memory(workload):
    found = workload.audit()
    if found.flops:
        assert 0.99 * found.flops <= found.counts.flops <= 2 * found.flops
    assert found.block_waits == 0
    assert found.counts.peak_bytes <= found.input + 3 * found.model
    if workload.model == "full":
        assert found.counts.decompositions <= 1
        assert workload.classes < 1000 or found.counts.peak_bytes <= 3 * found.model
