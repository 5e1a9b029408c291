"""`python -m benchmarks.quality`: log-loss and error on held-out rows, as Markdown tables and as JSON."""

import argparse
import json
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

import numpy as np

from benchmarks.case import Skip
from benchmarks.quality import ours, peers, tasks

Scores = dict[str, dict[str, dict[str, float]]]
"""The log-loss and the error of each model on each data set."""

_MOST_LOSS = 36
_KEYS = "log_loss", "error"
_OURS = {"fit_auto": ours.auto}
_PEERS = {"class shares": peers.class_shares, "logistic": peers.logistic, "LightGBM": peers.lightgbm}
MODELS = {
    "tables": _OURS | {"calibrated QDA": ours.calibrated_qda} | _PEERS,
    "aside": _OURS | _PEERS,
    "large": _OURS | {name: model for name, model in _PEERS.items() if name != "logistic"},
    "embeddings": _OURS | {"calibrated low-rank": ours.calibrated_low_rank, "logistic": peers.logistic_on_embeddings},
    "text": _OURS | {"naive Bayes": ours.naive_bayes},
}


def score(model: Callable[[tasks.Split], np.ndarray], splits: list[tasks.Split]) -> dict[str, float]:
    found, y = np.concatenate([model(split) for split in splits]), np.concatenate([split.y_test for split in splits])
    losses = -np.log(np.maximum(found[np.arange(len(y)), y].astype(np.float64), np.exp(-_MOST_LOSS)))
    return {"log_loss": round(float(losses.mean()), 5), "error": round(float(np.mean(found.argmax(1) != y)), 5)}


def table(scores: Scores, names: Sequence[str]) -> str:
    """Log-loss and error %. A ratio is a geometric mean over the data sets."""
    names = [name for name in names if all(name in row for row in scores.values())]
    losses, errors = (np.array([[row[n][key] for n in names] for row in scores.values()]) for key in _KEYS)
    rows = [["Data", *names], ["---", *["--:"] * len(names)]]
    for data, *figures in zip(scores, losses, errors, strict=True):
        rows.append([data, *(f"{loss:.3f}, {100 * error:.1f}" for loss, error in zip(*figures, strict=True))])
    for peer in [name for name in ("logistic", "LightGBM") if name in names]:
        ratios = np.exp(np.log(losses / losses[:, [names.index(peer)]]).mean(0))
        rows.append([f"**Log-loss over {peer}**", *(f"{ratio:.3f}" for ratio in ratios)])
    rows.append(["**Mean error**", *(f"{100 * error:.2f}" for error in errors.mean(0))])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    parser.add_argument("--group", action="append", choices=MODELS, help="default: all")
    parser.add_argument("--only", action="append", metavar="TEXT", help="run data sets whose name has TEXT")
    parser.add_argument("--model", action="append", metavar="TEXT", help="run models whose name has TEXT")
    parser.add_argument("--rerun-peers", action="store_true", help="otherwise a peer's stored result is reused")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/quality.json"))
    options = parser.parse_args(arguments)
    warnings.filterwarnings("ignore", "The least populated class")
    results = json.loads(options.results.read_text(encoding="utf-8")) if options.results.exists() else {}

    def chosen(name: str, texts: list[str] | None) -> bool:
        return texts is None or any(text in name for text in texts)

    for group in options.group or MODELS:
        scores: Scores = results.setdefault(group, {})
        for data, read in tasks.groups()[group].items():
            for name, model in MODELS[group].items():
                stored = model.__module__ == peers.__name__ and name in scores.get(data, {}) and not options.rerun_peers
                if stored or not (chosen(data, options.only) and chosen(name, options.model)):
                    continue
                try:
                    found = score(model, read())
                except Skip as reason:
                    print(f"{data}, {name}: skipped: {reason}", file=sys.stderr)
                    continue
                scores.setdefault(data, {})[name] = found
                print(f"{data}, {name}: {found}", file=sys.stderr, flush=True)
                results["versions"] = results.get("versions", {}) | _versions()
                options.results.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
        if scores:
            print(f"\n### {group}\n\n{table(scores, list(MODELS[group]))}")
    return 0


def _versions() -> dict[str, str]:
    names = "jax", "scikit-learn", "lightgbm"
    return {found.name: found.version for found in metadata.distributions() if found.name in names}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
