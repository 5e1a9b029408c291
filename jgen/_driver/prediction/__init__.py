"""What a fitted model does with new rows."""
