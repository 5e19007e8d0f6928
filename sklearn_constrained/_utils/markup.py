"""Keep users' text from breaking a picture or a table."""

import re

_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Replace control characters, and all else that XML cannot hold."""
    return _NOT_IN_XML.sub("\ufffd", text)
