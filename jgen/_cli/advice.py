"""The library's advice names Python arguments. This puts it in terms of the command's options."""

import re

_REWORDINGS = {
    r'\bmethod="(\w+)"': r"--method \1",
    r'\b([Uu]se) "diag"': r"\1 --model naive-bayes",
    r"Allow more steps, or raise l2": "Raise --l2",
    r"\b([Rr]aise|[Ss]et|with|and) (alpha|l2)\b": r"\1 --\2",
    r"^(alpha|l2|order) must\b": r"--\1 must",
    r"Use a stronger prior, or float64": "Use --model naive-bayes, or --ignore that column",
    r" or the weights, or use float64": "",
    r"(?<=steps\. )Raise max_steps": "Use --model naive-bayes, or --ignore the columns that are mostly missing",
    r"make them NaN": "name them with --missing",
    r"Give it rows, or a class_prior of 0": "Give it rows",
}


def for_the_command(message: str) -> str:
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    return message
