"""The peer for NER: sklearn-crfsuite with the usual features of words and neighbours."""

import sklearn_crfsuite

from sklearn_constrained.metrics import span_f1_score


def features(sentence):
    words = sentence.field("form")

    def shape(word):
        return {"lower": word.lower(), "title": word.istitle(), "upper": word.isupper()}

    rows = []
    for i, word in enumerate(words):
        row = shape(word) | {"bias": 1.0, "digit": word.isdigit()}
        row |= {"last 2": word[-2:], "last 3": word[-3:], "first 3": word[:3]}
        for side, j in (("before", i - 1), ("after", i + 1)):
            row[side] = shape(words[j]) if 0 <= j < len(words) else True
        rows.append(row)
    return rows


def crf_f1(X, y, X_test, y_test, c1=0.1, c2=0.1):
    crf = sklearn_crfsuite.CRF(
        c1=c1, c2=c2, max_iterations=100, all_possible_transitions=True
    )
    crf.fit(list(map(features, X)), [tags["ner"] for tags in y])
    return 100 * span_f1_score(
        y_test, crf.predict(list(map(features, X_test))), task="ner"
    )
