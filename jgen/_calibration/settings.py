"""Choosing the settings that a family leaves open, one at a time, by a held-out loss."""

from collections.abc import Callable, Hashable, Sequence
from numbers import Real
from typing import Any

Chosen = dict[Hashable, Any]

_MOST_SWEEPS = 2


def best_settings(options: dict[Hashable, Sequence[Any]], loss: Callable[[Chosen], float]) -> Chosen:
    """A value for each of `options`. No combination is tried twice, and a tie keeps the earlier one."""
    losses: dict[tuple[int, ...], float] = {}

    def values(places: tuple[int, ...]) -> Chosen:
        return {name: options[name][place] for name, place in zip(options, places, strict=True)}

    def loss_at(places: tuple[int, ...]) -> float:
        if places not in losses:
            losses[places] = loss(values(places))
        return losses[places]

    best = (0,) * len(options)
    for _ in range(_MOST_SWEEPS):
        for axis, choices in enumerate(options.values()):
            line = [(*best[:axis], place, *best[axis + 1 :]) for place in range(len(choices))]
            best = line[_best_place(choices, best[axis], lambda place, line=line: loss_at(line[place]))]  # type: ignore[misc]
    return values(best)


def _best_place(choices: Sequence[Any], current: int, loss: Callable[[int], float]) -> int:
    """Numbers are walked in order while the loss falls. Anything else is simply tried."""
    numbers = sorted((p for p, value in enumerate(choices) if isinstance(value, Real)), key=choices.__getitem__)
    tried = [current, *(place for place in range(len(choices)) if place not in numbers)]
    if numbers:
        start = here = numbers.index(current) if current in numbers else len(numbers) // 2
        for direction in (1, -1):
            while 0 <= here + direction < len(numbers) and loss(numbers[here + direction]) < loss(numbers[here]):
                here += direction
            if here != start:
                break
        tried.append(numbers[here])
    return min(tried, key=loss)
