"""How much work a device is given at once, and how much effort its compiler spends."""

from functools import cache
from typing import Any

import jax
import jaxlib

# In numbers. A CPU block fits the cache; an accelerator's must hide the cost of launching it.
_CACHED_BLOCK, _CPU_BLOCK, _ACCELERATOR_BLOCK, _LARGEST_BLOCK = 2**18, 2**20, 2**23, 2**25
# There, even a narrow row brings a one-hot row of classes with it.
_LEAST_ACCELERATOR_ROW = 32
_CPU_IN_FLIGHT, _ACCELERATOR_IN_FLIGHT = 2**25, 2**27
# Work on a block needs room for several copies of it. Flat indices into it must fit in int32.
_BLOCKS_IN_MEMORY, _LARGEST_RESIDENT_BLOCK = 64, 2**30
# In numbers of a program's largest array. Up to the first, optimised code is no quicker. Up to the second, nor
# is that of the newer code generator in jaxlib 0.10. Each takes about as long again as the rest of the compiler.
_TINY, _SMALL = 2**12, 2**18


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def block_rows(row_cells: int, fixed_cells: int) -> int:
    """Rows in a block: enough to outweigh the `fixed_cells` that each block reads or writes."""
    usual = _CPU_BLOCK
    if not on_cpu():
        usual, row_cells = _ACCELERATOR_BLOCK, max(row_cells, _LEAST_ACCELERATOR_ROW)
    cells = max(usual, min(32 * fixed_cells, 2 * _CPU_BLOCK), min(2 * fixed_cells, _LARGEST_BLOCK))
    return max(8, round_up(2 * cells // (3 * max(1, row_cells))))


def cached_block_rows(row_cells: int, fixed_cells: int) -> int:
    """`block_rows` within a CPU's compiled loop, where a block costs no launch and can fit one core's cache."""
    return min(
        block_rows(row_cells, fixed_cells), round_up(2 * max(_CACHED_BLOCK, 32 * fixed_cells) // (3 * row_cells))
    )


def resident_block_rows(num_rows: int, row_cells: int, fixed_cells: int) -> int:
    """`block_rows` for rows that need no copying. An accelerator takes equal blocks, as large as it has room for."""
    if not (room := accelerator_cells()):
        return block_rows(row_cells, fixed_cells)
    cells = min(max(room // _BLOCKS_IN_MEMORY, 2 * fixed_cells), _LARGEST_RESIDENT_BLOCK)
    blocks = -(-num_rows * max(row_cells, _LEAST_ACCELERATOR_ROW) // cells)
    return -(-num_rows // blocks)


@cache
def accelerator_cells() -> int:
    """How many float32 numbers JAX may keep on one accelerator, or 0 if that is unknown or there is none."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0) // 4


def has_room_for(cells: int, share: int = 8) -> bool:
    """Whether so many numbers fit one `share` of an accelerator's memory. The rest is for the work on them."""
    return share * cells <= accelerator_cells()


def cells_in_flight() -> int:
    """How many numbers the blocks that are being worked on may hold together."""
    return _CPU_IN_FLIGHT if on_cpu() else _ACCELERATOR_IN_FLIGHT


def compiler_options(cells: int, device: Any, on_one_core: bool = False) -> dict[str, Any]:
    """For a program that is not part of a transformation, and whose largest array holds so many numbers."""
    options: dict[str, Any] = {}
    if device.platform == "cpu" and on_one_core:
        options |= {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    if device.platform == "cpu" and cells <= _SMALL:
        if jaxlib.__version__.startswith("0.10."):
            options |= {"xla_cpu_use_fusion_emitters": False}
        if cells <= _TINY:
            options |= {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
    return options


def round_up(size: int, bits: int = 1) -> int:
    """The next size with at most `bits` significant binary digits. Few sizes mean few compilations."""
    step = 1 << max(0, size.bit_length() - bits)
    return max(1, -(-size // step) * step)
