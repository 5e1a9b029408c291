"""Running a kernel over blocks of rows, wherever they lie."""
