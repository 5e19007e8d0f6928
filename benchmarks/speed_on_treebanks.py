"""The parts of speed.py that need real sentences."""

import copy

from common import print_table, race
from parsing import WITH_UPOS, WOLOF, read
from tagging_data import ENGLISH, read_ner

from sklearn_constrained import ConstrainedSequenceTagger, StructuredSVMParser


def _bare(sentences):
    return [[{"form": w["form"], "upos": w["upos"]} for w in s] for s in sentences]


def _train_spacy(n_epochs=3):
    """Train spaCy's default parser, and return a function from lists of words to Docs."""
    import spacy
    from spacy.tokens import Doc
    from spacy.training import Example

    nlp = spacy.blank("xx")
    parser = nlp.add_pipe("parser")
    examples = []
    for sentence, tree in zip(*read(WOLOF, "train"), strict=True):
        doc = Doc(nlp.vocab, words=list(sentence.field("form")))
        heads = [head - 1 if head else i for i, head in enumerate(tree.heads)]
        relations = ["ROOT" if x == "root" else x for x in tree.relations]
        examples.append(Example.from_dict(doc, {"heads": heads, "deps": relations}))
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(n_epochs):
        for batch in spacy.util.minibatch(examples, 32):
            nlp.update(batch, sgd=optimizer)
    return lambda texts: list(parser.pipe(Doc(nlp.vocab, words=x) for x in texts))


def parsing():
    """Time prediction, from strings to results."""
    parser = StructuredSVMParser(random_state=0, max_epochs=8, **WITH_UPOS)
    parser.fit(*read(WOLOF, "train"))
    rounded = copy.deepcopy(parser).set_params(inference_precision="bfloat16")
    parse_with_spacy = _train_spacy()
    sentences, gold = read(WOLOF, "test")
    words = _bare(sentences)
    forms = [list(x.field("form")) for x in sentences]
    X, y = read_ner(ENGLISH, "dev")
    tagger = ConstrainedSequenceTagger(max_epochs=1).fit(X, y)
    strings = [list(x.field("form")) for x in X]
    contenders = {
        "spaCy": lambda: parse_with_spacy(forms),
        "parser": lambda: parser.predict(words),
        "parser, bfloat16": lambda: rounded.predict(words),
        "tagger": lambda: tagger.predict(strings),
    }
    times = race(contenders, rounds=15)
    sizes = dict.fromkeys(times, sum(map(len, words))) | {"tagger": sum(map(len, X))}
    print_table(
        [
            {"": name, "words a second": f"{sizes[name] / t:,.0f}"}
            for name, t in times.items()
        ]
    )
    for model in (parser, rounded):
        print(f"LAS, {model.inference_precision}: {100 * model.score(words, gold):.2f}")
