"""Maps from rows to features, for `jgen.Mapped`. Those that learn from the rows do so when the family is fitted."""

from jgen._families.binned.bins import Bins
from jgen._families.mapped.map import Map
from jgen.maps._codes import Codes, OneHot
from jgen.maps._combined import Chain, Joined
from jgen.maps._landmarks import Landmarks
from jgen.maps._normal_scores import NormalScores
from jgen.maps._random_features import RandomFeatures
from jgen.maps._unit_length import UnitLength

__all__ = [
    "Bins",
    "Chain",
    "Codes",
    "Joined",
    "Landmarks",
    "Map",
    "NormalScores",
    "OneHot",
    "RandomFeatures",
    "UnitLength",
]
