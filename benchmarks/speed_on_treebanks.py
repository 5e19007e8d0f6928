"""The parts of speed.py that need real sentences."""

import copy
import io
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_table, race
from parsing import WITH_UPOS, WOLOF, read
from tagging_data import ENGLISH, read_ner

from sklearn_constrained import ConstrainedSequenceTagger, StructuredSVMParser
from sklearn_constrained.datasets import read_conllu, write_conllu
from sklearn_constrained.metrics import las_score


def _text(split):
    """Return CoNLL-U with only the fields that our parser reads."""
    sentences, trees = read(WOLOF, split)
    write_conllu(file := io.StringIO(), _bare(sentences), trees)
    return file.getvalue()


def _bare(sentences):
    return [[{"form": w["form"], "upos": w["upos"]} for w in s] for s in sentences]


def _udpipe_sentences(split):
    from ufal import udpipe

    reader, sentences = udpipe.InputFormat.newConlluInputFormat(), udpipe.Sentences()
    reader.setText(_text(split))
    while reader.nextSentence(sentence := udpipe.Sentence()):
        sentences.append(sentence)
    return sentences


def _train_udpipe():
    """Train on words and UPOS with its default settings; return it and the seconds."""
    from ufal import udpipe

    sentences, start = _udpipe_sentences("train"), time.perf_counter()
    content = udpipe.Trainer.train(
        "morphodita_parsito", sentences, udpipe.Sentences(), "none", "none", ""
    )
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model").write_bytes(content)
        return udpipe.Model.load(str(path)), seconds


def parsing():
    from ufal import udpipe

    peer, peer_seconds = _train_udpipe()
    train, (sentences, gold) = read(WOLOF, "train"), read(WOLOF, "dev")
    theirs = list(_udpipe_sentences("dev"))

    def parse_with_peer():
        for sentence in theirs:
            sentence.unlinkAllNodes()
            peer.parse(sentence, "")

    parse_with_peer()
    writer = udpipe.OutputFormat.newConlluOutputFormat()
    goal = las_score(
        gold, read_conllu(io.StringIO("".join(map(writer.writeSentence, theirs))))[1]
    )
    parser = StructuredSVMParser(
        max_epochs=1, warm_start=True, random_state=0, **WITH_UPOS
    )
    seconds, las = 0.0, 0.0
    while las < goal and seconds < peer_seconds:
        start = time.perf_counter()
        parser.fit(*train)
        seconds += time.perf_counter() - start
        las = parser.score(sentences, gold)
    print(
        f"UDPipe 1 reached LAS {100 * goal:.1f} in {peer_seconds:.0f} s, and we "
        f"{100 * las:.1f} in "
        f"{seconds:.0f} s ({parser.n_iter_} epochs): {peer_seconds / seconds:.1f} "
        "times sooner.\n"
    )

    words = _bare(sentences)
    X, y = read_ner(ENGLISH, "dev")
    tagger = ConstrainedSequenceTagger(max_epochs=1).fit(X, y)
    strings = [list(s.field("form")) for s in X]
    rounded = copy.deepcopy(parser).set_params(inference_precision="int8")
    times = race(
        {
            "UDPipe 1": parse_with_peer,
            "parser": lambda: parser.predict(words),
            "parser, int8": lambda: rounded.predict(words),
            "tagger": lambda: tagger.predict(strings),
        },
        rounds=7,
    )
    sizes = dict.fromkeys(times, sum(map(len, words))) | {"tagger": sum(map(len, X))}
    print_table(
        [
            {"": name, "words a second": f"{sizes[name] / t:,.0f}"}
            for name, t in times.items()
        ]
    )


def losses():
    """Time single epochs of parsers that go on from one trained for 8 epochs."""
    train = [part[:500] for part in read(WOLOF, "train")]
    start = StructuredSVMParser(max_epochs=8, random_state=0, **WITH_UPOS).fit(*train)
    losses = {
        "margin": {},
        "slack-margin": {"rescaling": "slack-margin"},
        "slack, exact": {"rescaling": "slack", "slack_search": "exact"},
    }
    parsers = {
        name: copy.deepcopy(start).set_params(max_epochs=1, warm_start=True, **loss)
        for name, loss in losses.items()
    }
    race({name: lambda p=parser: p.fit(*train) for name, parser in parsers.items()})
    times = {
        name: np.median(parser.history_[-5:, "dur"]) for name, parser in parsers.items()
    }
    print_table(
        [
            {
                "epoch": name,
                "ratio to margin": f"{times[name] / times['margin']:.2f}",
                "oracle calls": f"{parser.history_[-1, 'oracle_calls']:.1f}",
                "limit reached": parser.history_[-1, "search_limit_reached"],
            }
            for name, parser in parsers.items()
        ]
    )
