"""The commands' arguments and help. The work is in `commands`, which is slow to import."""

import functools
import importlib
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any

import typer
from typer import Option

from jgen._cli import options as o
from jgen._cli.advice import for_the_command
from jgen._cli.config import read_run
from jgen._cli.text import note

_RUNS = "A run can be a TOML file whose keys are these names: `jgen {} run.toml`. Flags after it override the file."

app = typer.Typer(
    help="Fit probabilistic classifiers to tables, and predict with them.",
    epilog="For example: jgen fit penguins.csv --label species -o penguins.jgen",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _command(declaration: Callable[..., None]) -> Callable[..., None]:
    """Offer the arguments and help of `declaration`, and pass them to its namesake in `commands`."""

    @app.command(epilog=_RUNS.format(declaration.__name__))
    @functools.wraps(declaration)
    def run(**given: object) -> None:
        command = importlib.import_module(f"jgen._cli.commands.{declaration.__name__}")
        # Tables are fitted in float64.
        importlib.import_module("jgen._numerics.platform.float64").leave_tpu()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place: note(for_the_command(str(message)))
            command.run(SimpleNamespace(**given))

    return run


@_command
def fit(
    data: o.Data,
    label: o.Label,
    output: o.NewModel,
    model: o.OneModel = None,
    weights: o.Weights = None,
    prior: o.Prior = None,
    seed: Annotated[int, Option("--seed", min=0, help="Fixes the random choices of auto.")] = 0,
    ignore: o.Ignore = None,
    number: o.AsNumber = None,
    count: o.AsCount = None,
    category: o.AsCategory = None,
    date: o.AsDate = None,
    text: o.AsText = None,
    sequence: o.AsSequence = None,
    tokens: o.AsTokens = None,
    method: o.MethodName = "mean",
    alpha: o.Alpha = 1.0,
    order: o.Order = 1,
    l2: o.L2 = 1.0,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    delimiter: o.Delimiter = None,
    encoding: o.Encoding = "utf-8",
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Fit a model to a table, and say how each column was read."""


@_command
def predict(
    model_file: o.ModelFile,
    data: o.Data,
    output: o.Predictions = None,
    keep: o.Keep = None,
    why: o.Why = 0,
    prior: o.Prior = None,
    event: o.Event = None,
    threshold: o.Threshold = None,
    cost: o.Cost = None,
    coverage: o.Coverage = None,
    held_out: o.HeldOut = None,
    by_class: o.ByClass = False,
    label: o.Truth = None,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    delimiter: o.Delimiter = None,
    encoding: o.Encoding = "utf-8",
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Write a prediction and class probabilities for each row.

    Columns are matched by name, and rows keep their order.
    """


@_command
def evaluate(
    model_file: o.ModelFile,
    data: o.Data,
    label: o.Truth = None,
    weights: o.Weights = None,
    prior: o.Prior = None,
    event: o.Event = None,
    threshold: o.Threshold = None,
    cost: o.Cost = None,
    json: o.Json = False,
    plot: o.Plot = None,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    delimiter: o.Delimiter = None,
    encoding: o.Encoding = "utf-8",
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Score a model: accuracy, AUC, precision, recall and calibration."""


@_command
def compare(
    data: o.Data,
    label: o.Label,
    model: o.SomeModels = None,
    folds: Annotated[int, Option("--folds", min=2, help="How many stratified folds.")] = 5,
    seed: Annotated[int, Option("--seed", min=0, help="Shuffles the rows into folds.")] = 0,
    group: o.Group = None,
    weights: o.Weights = None,
    prior: o.Prior = None,
    event: o.Event = None,
    threshold: o.Threshold = None,
    cost: o.Cost = None,
    output: o.OutOfFold = None,
    keep: o.Keep = None,
    json: o.Json = False,
    plot: o.Plot = None,
    ignore: o.Ignore = None,
    number: o.AsNumber = None,
    count: o.AsCount = None,
    category: o.AsCategory = None,
    date: o.AsDate = None,
    text: o.AsText = None,
    sequence: o.AsSequence = None,
    tokens: o.AsTokens = None,
    method: o.MethodName = "mean",
    alpha: o.Alpha = 1.0,
    order: o.Order = 1,
    l2: o.L2 = 1.0,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    delimiter: o.Delimiter = None,
    encoding: o.Encoding = "utf-8",
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Cross-validate every model that applies to a table.

    DATA may also be sklearn:digits, sklearn:iris, sklearn:wine or sklearn:breast_cancer, whose label is target.
    """


@_command
def merge(models: o.ModelFiles, output: o.NewModel) -> None:
    """Pool models fitted at different sites into one.

    The result is the model of all their rows, even if they saw different classes, categories or words.
    """


@_command
def update(
    model_file: o.ModelFile,
    data: o.Data,
    output: o.NewModel,
    label: o.Truth = None,
    weights: o.NewWeights = None,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    delimiter: o.Delimiter = None,
    encoding: o.Encoding = "utf-8",
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Add new rows to a model, without its old ones.

    The result is the model of all the rows. It works for the models that can merge.
    """


@_command
def show(model_file: o.ModelFile) -> None:
    """List a model's columns, classes and coefficients."""


def invoke(arguments: list[str]) -> int:
    group: Any = typer.main.get_command(app)
    defaults = {}
    if len(arguments) > 1 and arguments[0] in group.commands and arguments[1].lower().endswith(".toml"):
        defaults[arguments[0]] = read_run(arguments.pop(1), group.commands[arguments[0]].params)
    try:
        group.main(arguments, "jgen", default_map=defaults)
    except SystemExit as end:
        return int(end.code or 0)
    return 0
