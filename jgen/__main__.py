"""`python -m jgen`."""

from jgen._cli import main

if __name__ == "__main__":
    main()
