"""`python -m graphkiln` is the `graphkiln` command."""

from graphkiln.cli import main

if __name__ == "__main__":
    main()
