"""More public names of `jgen`."""

__all__: list[str] = []
