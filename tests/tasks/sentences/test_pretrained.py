import pickle
import shutil
import sys

import pytest
import torch
from examples import PIECES, make_task, predictions, tagger, write_tiny_bert
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import (
    BertModel,
    PreTrainedTokenizerFast,
    T5Config,
    T5Model,
    XLNetConfig,
    XLNetModel,
)

from sklearn_constrained import load
from sklearn_constrained._tasks.sentences.pretrained import PretrainedWords


@pytest.fixture
def folder(tmp_path):
    return write_tiny_bert(tmp_path)


def test_words_get_the_mean_of_their_own_subwords(folder):
    encoder = PretrainedWords.download(folder, fine_tune=False)
    ids = [PIECES.index(piece) for piece in ("[CLS]", "a", "##b", "c", "[SEP]")]
    states = BertModel.from_pretrained(folder)(torch.tensor([ids])).last_hidden_state[0]
    expected = torch.stack([states[1:3].mean(0), torch.zeros(8), states[3]])
    vectors = encoder([("ab", "\u200b", "c"), ("\u200b",), ("abcdefg",)])
    torch.testing.assert_close(
        vectors[0], torch.nn.functional.layer_norm(expected, (8,)), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("n_subwords", [1, 16, 17, 100])
def test_windows_keep_each_subword_once(folder, n_subwords):
    ids = list(range(100, 100 + n_subwords))
    windows = list(PretrainedWords.download(folder, fine_tune=False)._windows(ids))
    assert max(len(shown) for shown, _ in windows) <= 20
    assert [i for shown, kept in windows for i in shown[kept]] == ids


@pytest.mark.parametrize("kind", ["tagger", "parser"])
@pytest.mark.parametrize("fine_tune", [False, True])
def test_stored_model_holds_the_encoder(folder, kind, fine_tune, tmp_path):
    model, X, y = make_task(kind)
    model.set_params(encoder=folder, fine_tune=fine_tune, max_epochs=1).fit(X, y)
    before = BertModel.from_pretrained(folder).embeddings.word_embeddings.weight
    change = (
        (model.net_.module_.pretrained.model.embeddings.word_embeddings.weight - before)
        .abs()
        .max()
    )
    assert 0 < change < 1e-3 if fine_tune else change == 0
    shutil.rmtree(folder)
    model.save(tmp_path / "model")
    for restored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert predictions(restored, X) == predictions(model, X)
    assert restored.set_params(warm_start=True).fit(X, y).n_iter_ == 2


def test_frozen_features_are_computed_once(folder, monkeypatch):
    encoded, encode = [], PretrainedWords._encode
    monkeypatch.setattr(
        PretrainedWords,
        "_encode",
        lambda self, batch: encoded.extend(batch) or encode(self, batch),
    )
    tagger(encoder=folder, max_epochs=3).fit(
        [["a"], ["b"]], [["x"], ["y"]], X_val=[["c"]], y_val=[["x"]]
    )
    assert (encoded.count(("b",)), encoded.count(("c",))) == (1, 1)


def test_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[pretrained\]"'):
        tagger(encoder="any").fit([["a"]], [["x"]])


def test_a_byte_level_tokenizer_reads_running_text(folder):
    text = "the cat sat"
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.train_from_iterator([text], trainers.BpeTrainer(show_progress=False))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    encoder, seen = PretrainedWords.download(folder, fine_tune=False), []
    encoder.model.embeddings.word_embeddings.register_forward_pre_hook(
        lambda _, ids: seen.extend(ids[0][0].tolist())
    )
    encoder([tuple(text.split())])
    assert seen[-2:] == tokenizer.encode(text).ids[1:]


def test_a_model_without_a_position_limit_works_and_one_with_a_decoder_is_refused(
    folder,
):
    XLNetModel(
        XLNetConfig(vocab_size=99, d_model=8, n_layer=1, n_head=1, d_inner=8)
    ).save_pretrained(folder)
    assert PretrainedWords.download(folder, fine_tune=False)([("a", "b")]).shape == (
        1,
        2,
        8,
    )
    T5Model(
        T5Config(vocab_size=99, d_model=8, d_kv=8, d_ff=8, num_layers=1, num_heads=1)
    ).save_pretrained(folder)
    with pytest.raises(ValueError, match="plain encoder"):
        PretrainedWords.download(folder, fine_tune=False)
