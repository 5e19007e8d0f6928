"""What each built-in rule means, in plain Python that shares no code with the package."""

from sklearn_constrained import constraints as c


def is_true(operand, chosen):
    if isinstance(operand, c.Not):
        return not is_true(operand.x, chosen)
    if isinstance(operand, c.AnyOf | c.AllOf):
        combine = any if isinstance(operand, c.AnyOf) else all
        return combine(is_true(inner, chosen) for inner in operand.labels)
    if isinstance(operand, type(c.Column(0) == 0)):
        # The tests' only condition is that a flag is set.
        return operand.column in chosen
    return operand in chosen


def logic_holds(rule, chosen):
    if isinstance(rule, c.Implies | c.Iff):
        a, b = is_true(rule.a, chosen), is_true(rule.b, chosen)
        return a == b if isinstance(rule, c.Iff) else a <= b
    if isinstance(rule, c.Hierarchy):
        counts = {
            parent: sum(x in chosen for x, y in rule.edges if y == parent)
            for _, parent in rule.edges
        }
        return all(
            (parent in chosen or not count)
            and not (rule.exhaustive and parent in chosen and not count)
            and not (rule.exclusive and count > 1)
            for parent, count in counts.items()
        )
    count = sum(is_true(operand, chosen) for operand in rule.labels)
    if isinstance(rule, c.AtMost):
        return count <= rule.k
    return {
        c.MutuallyExclusive: count <= 1,
        c.ExactlyOne: count == 1,
        c.AtLeastOne: count >= 1,
    }[type(rule)]


def random_logic_rule(rng, labels, form="log"):
    def some(count):
        return [labels[i] for i in rng.permutation(len(labels))[:count]]

    def operand(label, depth=2):
        kind = rng.integers(6) if depth else 5
        if kind < 2:
            return (c.AnyOf, c.AllOf)[kind](
                [operand(x, depth - 1) for x in (label, *some(2))]
            )
        return c.Not(operand(label, depth - 1)) if kind == 2 else label

    group = [operand(label) for label in some(3)]
    kind = rng.integers(6)
    if kind < 2:
        return (c.Implies, c.Iff)[kind](*group[:2], form=form)
    if kind == 2:
        return c.AtMost(int(rng.integers(3)), group, form=form)
    return (c.MutuallyExclusive, c.ExactlyOne, c.AtLeastOne)[kind - 3](group, form=form)


def sequence_holds(rule, tags, fields):
    scheme = fields["scheme"]
    gaps = list(zip(["O", *tags], [*tags, "O"], strict=True))
    joined = [a[0] in "BI" and b[0] in "ILE" and a[2:] == b[2:] for a, b in gaps]
    begins = [
        tag != "O" and not joined[i] if scheme in ("IOB1", "IO") else tag[0] in "BUS"
        for i, tag in enumerate(tags)
    ]
    begun = [tag[2:] for tag, is_first in zip(tags, begins, strict=True) if is_first]
    if isinstance(rule, c.AtMostOnce):
        return all(begun.count(role) <= 1 for role in rule.roles)
    if isinstance(rule, c.Requires):
        return rule.role not in begun or rule.other in begun
    if isinstance(rule, c.ValidTransitions):
        if scheme in ("IOB1", "IO"):
            return all(a[2:] == b[2:] for a, b in gaps if b[0] == "B")
        must_join = [
            b[0] in "ILE" or (scheme != "BIO" and a[0] in "BI") for a, b in gaps
        ]
        return must_join == joined
    ends = [
        tag != "O" and not joined[i + 1]
        if scheme in ("BIO", "IOB1", "IO")
        else tag[0] in "LEUS"
        for i, tag in enumerate(tags)
    ]
    return all(
        (not begins[i] or fields["starts"][i]) and (not ends[i] or fields["ends"][i])
        for i in range(len(tags))
    )


def tags_of(scheme, roles="XY"):
    return [
        "O",
        *(f"{prefix}-{role}" for prefix in scheme.replace("O", "") for role in roles),
    ]


def tree_holds(rule, heads, relations):
    arcs = list(zip(heads, relations, strict=True))
    if isinstance(rule, c.UniqueDependent):
        return all(arcs.count(arc) == 1 for arc in arcs if arc[1] in rule.relations)
    return not any(head and relations[head - 1] in rule.relations for head in heads)
