"""Read rules from text."""

from sklearn_constrained._core.rules.protocol import BuiltInRule
from sklearn_constrained._logic.text.grammar import parse_lines
from sklearn_constrained._utils.text_files import File, read_text


def parse_rules(text: str) -> list[BuiltInRule]:
    """Read rules from text, one a line.

    Rules have ``not``, ``and``, ``or``, ``->``, ``<->``, brackets, ``exactly_one(...)``,
    ``at_least_one(...)``, ``at_most(k, ...)`` and ``mutually_exclusive(...)``, and may
    begin with ``name:``. A bare word is a label. A name before ``<``, ``<=``, ``>``,
    ``>=``, ``==``, ``!=`` or ``in`` is an input column, or one of several outputs. Quotes
    hold any other label or value, and backticks any other name, or a column on the right.
    ``email is missing``, ``note contains "urgent"`` and ``note matches "a|b"`` are conditions
    too. Any other rule is its class in snake case, as in ``increasing(income, approve)``.
    ``food + rent <= 0.8 * income`` is a rule on numbers, whose operators need spaces. Such
    arithmetic can also be a condition, as in ``debt / income > 0.4 -> not approve``.
    ``#`` begins a comment, unless it ends a word.

    Parameters
    ----------
    text : str

    Returns
    -------
    rules : list of rules

    Raises
    ------
    ValueError
        Naming the line and the column of a mistake.

    Examples
    --------
    >>> parse_rules("minors: age < 18 -> not approved")
    [Implies(Column('age') < 18, Not('approved'), name='minors')]
    """
    if not isinstance(text, str):
        raise TypeError(f"parse_rules takes a string, not {type(text).__name__}.")
    return parse_lines(text, "")


def read_rules(source: File) -> list[BuiltInRule]:
    """Read a file of rules, as :func:`parse_rules` reads text.

    Parameters
    ----------
    source : path or open file
        In UTF-8, UTF-16 or UTF-32.

    Returns
    -------
    rules : list of rules
    """
    text = read_text(source)
    rules = parse_lines("\n".join(text.lines), f"{text.name}, ")
    if not rules:
        raise ValueError(f"{text.name} holds no rule.")
    return rules
