"""What a model has learned."""

import math
from collections.abc import Mapping, Sequence

from jgen._cli.reports.layout import figure, print_table
from jgen._cli.text import line, listed
from jgen._tables.classifier import TableClassifier
from jgen._tables.contrasts import contrasts
from jgen._tables.parameters import Coefficient, class_means, coefficients, discriminants

_MOST_CONTRASTS, _MOST_TERMS, _MOST_CLASSES, _SIDE_BY_SIDE = 15, 1024, 48, 8
_NORMAL_95 = 1.959964


def estimates(table: TableClassifier) -> None:
    if len(table.classes) > _MOST_CLASSES:
        return line(f"For over {_MOST_CLASSES} classes, read the parameters in Python, through jgen.load.", gap=True)
    if table.design is not None:
        return _coefficients(table)
    if means := class_means(table):
        _side_by_side("Class means", table.classes, means)
    if table.options.name == "lda" and len(table.classes) > 1:
        loadings, explains = discriminants(table)
        names = [f"LD{i + 1}" for i in range(len(explains))]
        rows = dict(zip(means, loadings.tolist(), strict=True))
        _side_by_side("Linear discriminants", names, rows | {"(Proportion of trace)": explains.tolist()})


def differences(table: TableClassifier) -> None:
    ranked, signs = contrasts(table)
    if ranked:
        rows = [(contrast.column, f"{contrast.strength:.2f}", contrast.detail) for contrast in ranked[:_MOST_CONTRASTS]]
        print_table(["Tells classes apart", ">Strength", "Most of all"], rows)
    for source, features in signs:
        by_class = zip(table.classes, features, strict=True)
        print_table(["Class", f"Signs in {source}"], [(label, listed(names, 10)) for label, names in by_class])


def _coefficients(table: TableClassifier) -> None:
    def row(found: Coefficient) -> tuple[str, ...]:
        low, high = (figure(found.odds_ratio(errors), ".4g") for errors in (-_NORMAL_95, _NORMAL_95))
        tests = figure(found.error, ".5g"), figure(found.z, ".3f"), figure(found.p_value, ".3g")
        interval = "-" if math.isnan(found.error) else f"{low} to {high}"
        return found.term, figure(found.estimate, ".5g"), *tests, figure(found.odds_ratio(), ".4g"), interval

    assert table.design is not None
    headings = ["Term", ">Estimate", ">Std. error", ">z", ">Pr(>|z|)", ">Odds ratio", ">95% interval"]
    for label, found in coefficients(table).items():
        line(
            f"Log-odds of {label!r} against {table.classes[0]!r}. A level is set against its column's first.", gap=True
        )
        print_table(headings, map(row, found[:_MOST_TERMS]), None)
        if len(found) > _MOST_TERMS:
            line(f"and {len(found) - _MOST_TERMS:,} more")
    if table.design.errors is None:
        line("This model has no standard errors: it has too many coefficients, or is from an earlier jgen.", gap=True)
    elif table.options.l2:
        line(f"--l2 {table.options.l2:g} shrinks these toward 0. For R's figures, fit with --l2 0.", gap=True)


def _side_by_side(title: str, names: Sequence[str], rows: Mapping[str, Sequence[float]]) -> None:
    for start in range(0, len(names), _SIDE_BY_SIDE):
        part = slice(start, start + _SIDE_BY_SIDE)
        cells = [(name, *(figure(value, ".6g") for value in values[part])) for name, values in rows.items()]
        print_table([title, *(f">{name}" for name in names[part])], cells, _MOST_TERMS)
