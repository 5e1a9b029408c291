"""The arguments and options of the commands."""

from typing import Annotated

from typer import Argument, Option

_MODELS = "auto, lda, qda, naive-bayes, logistic or markov"


def _columns(flag: str, text: str) -> object:
    return Option(flag, metavar="COLUMN", help=text)


Data = Annotated[
    list[str],
    Argument(metavar="DATA", help="CSV, TSV (also .gz, .zst), Excel, Parquet or .npy files, folders or globs."),
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file that fit, merge or update wrote.")]
ModelFiles = Annotated[list[str], Argument(metavar="MODEL", help="Files that fit or merge wrote.")]
Label = Annotated[str, _columns("--label", "The column to predict. For .npy data: its number, or a .npy file.")]
Truth = Annotated[str | None, _columns("--label", "The truth, if named otherwise than in fit.")]
Predictions = Annotated[
    str | None,
    Option("--output", "-o", metavar="FILE", help="A .csv, .parquet or .xlsx file, in place of standard output."),
]
NewModel = Annotated[str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")]
Json = Annotated[bool, Option("--json/--no-json", help="Print JSON instead of tables.", show_default=False)]
Plot = Annotated[str | None, Option("--plot", metavar="FILE", help="Draw the result in a .png, .svg or .pdf file.")]
OutOfFold = Annotated[
    str | None, Option("--output", "-o", metavar="FILE", help="Write out-of-fold predictions: .csv, .parquet or .xlsx.")
]

Keep = Annotated[list[str] | None, _columns("--keep", "Copy a column into the predictions, as it is written.")]
Weights = Annotated[str | None, _columns("--weights", "How many times each row counts.")]
NewWeights = Annotated[str | None, _columns("--weights", "The weights, if named otherwise than in fit. '' for none.")]
Group = Annotated[str | None, _columns("--group", "Keep the rows that share a value in one fold.")]
Why = Annotated[int, Option("--why", min=0, metavar="N", help="Add the N columns that moved each prediction most.")]
Prior = Annotated[
    list[str] | None,
    Option(
        "--prior", metavar="CLASS=SHARE", help="How common a class is where the model is used. Repeated, or uniform."
    ),
]
Event = Annotated[
    str | None,
    Option("--event", metavar="CLASS", help="The class that a threshold is for. Of two, the rarer by default."),
]
Threshold = Annotated[
    float | None, Option("--threshold", metavar="P", help="Predict the event where its probability is at least P.")
]
Cost = Annotated[
    list[str] | None,
    Option("--cost", metavar="TRUE[:PREDICTED]=COST", help="Predict at least cost. A mistake not named costs 1."),
]
Coverage = Annotated[
    float | None,
    Option("--coverage", metavar="P", help="Add a set of classes that holds the truth with probability P."),
]
HeldOut = Annotated[
    list[str] | None, Option("--held-out", metavar="DATA", help="For --coverage: labelled rows that were not fitted.")
]
ByClass = Annotated[bool, Option("--by-class", help="Reach --coverage within each class, however rare.")]

Ignore = Annotated[list[str] | None, _columns("--ignore", "Leave a column out. Repeat these options for more columns.")]
AsNumber = Annotated[list[str] | None, _columns("--number", "Read a column as measurements.")]
AsCount = Annotated[list[str] | None, _columns("--count", "Read a column as Poisson counts.")]
AsCategory = Annotated[list[str] | None, _columns("--category", "Read a column as categories.")]
AsDate = Annotated[list[str] | None, _columns("--date", "Read a column as dates, also if written as 20230406.")]
AsText = Annotated[list[str] | None, _columns("--text", "Read a column as free text, by counting its words.")]
AsSequence = Annotated[list[str] | None, _columns("--sequence", "Read a column as sequences of characters.")]
AsTokens = Annotated[list[str] | None, _columns("--tokens", "Read a column as sequences of words.")]

OneModel = Annotated[str | None, Option("--model", metavar="NAME", help=f"{_MODELS}. The default is auto.")]
SomeModels = Annotated[list[str] | None, Option("--model", metavar="NAME", help=f"Only these, repeated: {_MODELS}.")]
MethodName = Annotated[str, Option("--method", metavar="NAME", help="The estimate: ml, map, mean or predictive.")]
Alpha = Annotated[float, Option("--alpha", help="The prior's pseudo-count of each level, word or symbol.")]
Order = Annotated[int, Option("--order", min=0, help="How many earlier symbols a Markov chain looks at.")]
L2 = Annotated[float, Option("--l2", min=0, help="The penalty of logistic regression.")]

Missing = Annotated[
    list[str] | None,
    Option("--missing", metavar="TEXT", help="What marks a missing cell, in place of NA, NULL, ? and the like."),
]
Decimal = Annotated[
    str | None,
    Option("--decimal", metavar="MARK", help="The decimal mark, '.' or ',', where the numbers leave it open."),
]
Delimiter = Annotated[
    str | None, Option("--delimiter", metavar="CHAR", help="What separates cells, if not a comma, tab, ; or |.")
]
Encoding = Annotated[
    str, Option("--encoding", metavar="NAME", help="Any that Python knows, such as cp1252, gbk or utf-16.")
]
Sheet = Annotated[
    str | None, Option("--sheet", metavar="NAME", help="A workbook's sheet, by name or number, if several would do.")
]
DateOrder = Annotated[
    str | None,
    Option("--date-order", metavar="ORDER", help="dmy, mdy or ymd, where dates such as 04/06/23 leave it open."),
]
