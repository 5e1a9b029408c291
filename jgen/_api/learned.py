"""More public names of `jgen`."""

from jgen._generative.learning import learn, learn_stream

__all__ = ["learn", "learn_stream"]
