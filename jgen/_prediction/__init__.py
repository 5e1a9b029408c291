"""What every fitted classifier does with new rows."""
