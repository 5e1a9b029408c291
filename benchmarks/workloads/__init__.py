"""One module for each `kind` that a config can name. Each has a `build` function."""
