"""Where the arguments of a predicate can begin and end."""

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
    if defect := find_defect(tree.heads, single_root=False):
        raise ValueError(f"The heads form no tree: {defect}.")
    if None in tree.heads:
        raise ValueError(f"Word {tree.heads.index(None) + 1} has no head.")
    if not isinstance(predicate, Integral) or not 0 <= predicate < len(tree):
        raise ValueError(f"predicate must be 0 to {len(tree) - 1}, got {predicate!r}.")
    heads = [head - 1 for head in tree.heads]
    path = set()
    word = int(predicate)
    while word >= 0:
        path.add(word)
        word = heads[word]
    candidates: dict[int, list[int]] = {}
    for word in range(len(tree)):
        top = word
        while top not in path and heads[top] not in path and heads[top] >= 0:
            top = heads[top]
        if top in path or not tree.relations or tree.relations[top] != "punct":
            candidates.setdefault(top, []).append(word)
    starts = [False] * len(tree)
    ends = [False] * len(tree)
    for words in candidates.values():
        bare = [w for w in words if not tree.relations or tree.relations[w] != "punct"]
        # Annotators differ on whether a quote or a comma at the edge belongs inside.
        for span in (words, bare or words):
            starts[span[0]] = ends[span[-1]] = True
    return starts, ends
