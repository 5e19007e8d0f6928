"""Small generated problems, and estimators that fit them in a moment."""

import string

import numpy as np
import torch

from sklearn_constrained import (
    ConstrainedNeuralClassifier,
    ConstrainedSequenceTagger,
    StructuredSVMParser,
)
from sklearn_constrained.constraints import (
    Implies,
    Leaf,
    MutuallyExclusive,
    UniqueDependent,
    ValidTransitions,
)
from sklearn_constrained.datasets import make_treebank

ANIMALS = ["puppy", "dog", "cat", "animal"]
ANIMAL_RULES = [
    Implies("puppy", "dog"),
    Implies("dog", "animal"),
    MutuallyExclusive(["dog", "cat"]),
]
BARE = {"inference": "argmax"}
SMALL_ENCODER = {
    "word_dim": 8,
    "character_dim": 6,
    "feature_dim": 4,
    "hidden_size": 8,
    "n_layers": 1,
}


def make_animals(n=120, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    noisy = X + 0.5 * rng.normal(size=X.shape)
    animal = noisy[:, 0] > -0.7
    dog = animal & (noisy[:, 1] > 0)
    Y = np.column_stack([dog & (noisy[:, 2] > -0.5), dog, animal & ~dog, animal])
    return X.astype(np.float32), Y.astype(int)


def make_chunks(n=30, seed=0):
    """Return sentences with the tasks "chunk" (noun phrases, in BIO) and "pos"."""
    sentences, _ = make_treebank(n, random_state=seed)
    y = []
    for sentence in sentences:
        pos = list(sentence.field("upos"))
        chunks = [
            "O"
            if tag not in ("DET", "ADJ", "NOUN")
            else "I-NP"
            if before in ("DET", "ADJ")
            else "B-NP"
            for before, tag in zip([None, *pos], pos, strict=False)
        ]
        y.append({"chunk": chunks, "pos": pos})
    return sentences, y


def classifier(**params):
    defaults = {
        "max_epochs": 3,
        "module_params": {"hidden_layer_sizes": 8},
        "random_state": 0,
    }
    if "module" in params:
        del defaults["module_params"]
    return ConstrainedNeuralClassifier(**defaults | params)


def animal_classifier(**params):
    return classifier(**{"label_names": ANIMALS, "constraints": ANIMAL_RULES} | params)


def _sentence_params(params):
    defaults = {"max_epochs": 2, "alpha_w": 0.02, "random_state": 0}
    return (
        defaults
        | ({} if "module" in params else {"module_params": SMALL_ENCODER})
        | params
    )


def tagger(**params):
    return ConstrainedSequenceTagger(**_sentence_params(params))


def parser(**params):
    return StructuredSVMParser(**_sentence_params(params))


def make_task(kind):
    """The rules get multipliers, so that a fit has every kind of state."""
    if kind == "classifier":
        return animal_classifier(**BARE), *make_animals()
    if kind == "tagger":
        return tagger(constraints=[ValidTransitions("BIO")], **BARE), *make_chunks()
    rules = [UniqueDependent(["nsubj", "obj"]), Leaf(["det"])]
    return parser(constraints=rules, **BARE), *make_treebank(30, random_state=0)


def assert_same_state(one, other, tolerance=0.0):
    """Compare weights, multipliers and the counters of the dual schedule."""
    states = (estimator.net_.module_.state_dict() for estimator in (one, other))
    duals = (estimator.net_.criterion_.state_dict() for estimator in (one, other))
    torch.testing.assert_close(*duals, atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(*states, atol=tolerance, rtol=tolerance)


def predictions(estimator, X):
    return estimator.predict(X).tolist()


def relearn(model, **found):
    """Replace some of what a fit has found beside the weights."""
    model.net_.learn(found)
    model.net_.prepared_.clear()


PIECES = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    *string.ascii_lowercase,
    *(f"##{c}" for c in string.ascii_lowercase),
]


def write_tiny_bert(tmp_path):
    """Save a random BERT with a window of 18 subwords, each a letter."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    tokenizer = Tokenizer(
        models.WordPiece(
            {piece: i for i, piece in enumerate(PIECES)}, unk_token="[UNK]"
        )
    )
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(
        tmp_path / "bert"
    )
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
    }
    torch.manual_seed(0)
    BertModel(
        BertConfig(vocab_size=len(PIECES), max_position_embeddings=20, **sizes)
    ).save_pretrained(tmp_path / "bert")
    return tmp_path / "bert"


class Constant(torch.nn.Module):
    """Gives every sample the same logits, which start at 0."""

    def __init__(self, n_outputs):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(n_outputs))

    def forward(self, X):
        return self.logits.expand(len(X), -1)


class Echo(torch.nn.Module):
    """Returns X as the logits, whatever it is trained on."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, X):
        return X + 0 * self.unused
