"""The web page: its files, the routes that serve them, and the same page as one file."""

from pathlib import Path

STATIC = Path(__file__).parent / "static"
