"""Where the arguments of a predicate can begin and end."""

from collections import defaultdict
from numbers import Integral

from sklearn_constrained._data.sentences.tree import as_tree, find_defect


def candidate_boundaries(tree: object, predicate: int) -> tuple[list[bool], list[bool]]:
    """Find the words at which a predicate's arguments can begin and end.

    The candidates are the words on the path from the predicate to the root, and the
    subtrees that hang off that path, except those attached as ``punct``.

    Parameters
    ----------
    tree : Tree or list of heads
        Gold or predicted.
    predicate : int
        The position of the predicate in the sentence, from 0.

    Returns
    -------
    starts, ends : list of bool
        The two fields that :class:`SpanBoundaries` reads.

    Examples
    --------
    >>> candidate_boundaries([2, 3, 0], predicate=2)  # the dog barks
    ([True, False, True], [False, True, True])
    """
    tree = as_tree(tree, "tree")
    defect = find_defect(tree.heads, single_root=False)
    if defect:
        raise ValueError(f"The heads form no tree: {defect}.")
    if None in tree.heads:
        raise ValueError(f"Word {tree.heads.index(None) + 1} has no head.")
    n = len(tree)
    if not isinstance(predicate, Integral) or not 0 <= predicate < n:
        raise ValueError(f"predicate must be 0 to {n - 1}, got {predicate!r}.")
    heads = [head - 1 for head in tree.heads]
    punctuation = {i for i, x in enumerate(tree.relations or ()) if x == "punct"}
    path = set()
    word = int(predicate)
    while word >= 0:
        path.add(word)
        word = heads[word]
    candidates = defaultdict(list)
    for word in range(n):
        top = word
        while top not in path and heads[top] not in path and heads[top] >= 0:
            top = heads[top]
        if top in path or top not in punctuation:
            candidates[top].append(word)
    starts = [False] * n
    ends = [False] * n
    for words in candidates.values():
        bare = [word for word in words if word not in punctuation]
        # Annotators differ on whether a quote or a comma at the edge belongs inside.
        for span in (words, bare or words):
            starts[span[0]] = True
            ends[span[-1]] = True
    return starts, ends
