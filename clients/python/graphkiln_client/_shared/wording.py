"""Words for a terminal."""


def printable(text: str) -> str:
    """Escapes control characters, since names in a graph could otherwise drive the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
