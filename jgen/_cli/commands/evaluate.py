"""`jgen evaluate`."""

from types import SimpleNamespace as Given

from jgen._cli import inputs, outputs
from jgen._cli.reports import scores
from jgen._cli.text import listed, note
from jgen._tables.assessment import Assessment
from jgen._tables.cells import coded, weights_of
from jgen._tables.policy import Policy


def run(given: Given) -> None:
    table = inputs.load_table(given.model_file, given.prior)
    policy = Policy.of(table.classes, table.shares, given.event, given.threshold, given.cost)
    _, rows = inputs.labelled_for(table, given, given.data, given.weights)
    outputs.check_plot(given.plot)
    found = Assessment(policy)
    for batch in inputs.noting_gaps(table, rows):
        for piece, log_probabilities in table.pieces(batch, found.rows + 1):
            found.add(coded(piece, rows.label), log_probabilities, weights_of(piece))
    inputs.note_unlabelled(rows)
    if unknown := [name for name in found.classes if name not in table.classes]:
        note(f"The model lacks some labels, whose rows are counted as wrong: {listed(unknown)}.")
    if given.plot:
        from jgen._cli import pictures

        pictures.scores(found, given.plot)
    scores.evaluation(table.options.name, found, Assessment.of_guessing(policy, table.prior, found.totals), given.json)
