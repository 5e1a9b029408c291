"""What each command does with its arguments. Each is a module with a `run`, imported only when it is called."""
