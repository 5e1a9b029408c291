"""What the commands print. Results go to standard output, and notes to standard error."""
