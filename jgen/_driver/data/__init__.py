"""The user's arguments: checked, placed as rows, and searched when a result is NaN."""
