"""More public names of `jgen`."""

from jgen import maps
from jgen._families.binned import Binned
from jgen._families.tree_augmented import TreeAugmented
from jgen._generative.learning import learn, learn_stream

__all__ = ["Binned", "TreeAugmented", "learn", "learn_stream", "maps"]
