"""Telling the columns that name a row from those that describe it."""

import re
from collections.abc import Collection

import numpy as np
from jaxtyping import Float

FEW_LEVELS = 12

_NAME = re.compile(
    r"(.* )?(id|uid|key|idx|ssn)|index|row ?(names?)?|unnamed.*|index level.*"
    r"|(.* )?(customer|cust|client|account|acct|order|invoice|member|patient|employee|student|serial|ticket|policy"
    r"|card|case|reference|ref|passport|row) ?(number|num|no|nr|#|code)"
)
_PHONE_NAME = re.compile(r"(.* )?((tele|cell)?phone|tel|mobile|fax|msisdn)( ?(number|num|no|nr|#|\d))?")
_NUMBERING = re.compile(r".*\b(number|num|no|nr)|.*#")
_PHONE = re.compile(r"\+\d{8,15}|(?=(\D*\d){7,15}$)(\+\d{1,3}[ .-]?)?(\(\d{1,5}\) ?)?\d{1,5}([ -]\d{2,8}){1,4}")
_TITLED = re.compile(r"(\S+,? ){0,3}(Mr|Mrs|Ms|Miss|Mx|Master|Dr|Prof|Rev|Sir)\.?( [^\sa-z]\S*){1,6}")
_GROUPED = re.compile(r"\d{1,3}( \d{3})+")


def mostly_distinct(distinct: int, total: int) -> bool:
    return distinct > max(FEW_LEVELS, total / 2) or distinct == total > FEW_LEVELS / 2


def is_identifier(name: str, values: Float[np.ndarray, " rows"]) -> bool:
    """For whole numbers: by the column's name, or by their length."""
    name = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w#]|_", " ", name).lower().split())
    lowest, highest = (str(int(extreme)) for extreme in (values.min(), values.max()))
    length = len(highest) if values.min() > 0 and len(lowest) == len(highest) else 0
    suspect = (
        _NAME.fullmatch(name)
        or (_PHONE_NAME.fullmatch(name) and len(highest) >= 7)
        or (_NUMBERING.fullmatch(name) and length >= 4)
        # Timestamps are as long as phone numbers, but start with 1 or 2.
        or (10 <= length <= 16 and highest[0] > "2")
    )
    return bool(suspect) and mostly_distinct(len(np.unique(values)), len(values))


def are_row_numbers(values: Float[np.ndarray, " rows"]) -> bool:
    """Whole measurements this dense would repeat."""
    return bool(len(np.unique(values)) == len(values) >= 20 and np.ptp(values) < 2 * len(values))


def are_phones(texts: Collection[str]) -> bool:
    return 2 * sum(bool(_PHONE.fullmatch(text) and not _GROUPED.fullmatch(text)) for text in texts) > len(texts)


def are_titled_names(texts: Collection[str]) -> bool:
    return 2 * sum(bool(_TITLED.fullmatch(text)) for text in texts) > len(texts)
