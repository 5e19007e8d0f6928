"""Columns as people really have them: typing errors, codes, dates and mixed types."""

import gc
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from examples import classifier
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.dummy import DummyClassifier

from sklearn_constrained import ConstrainedClassifier, load
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained.metrics import violation_report

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(70, 10, 400)
IS_HEAVY = WEIGHTS > 70
GRADES = ["low", "mid", "high"]


def learner(**params):
    return classifier(**{"max_epochs": 20, "alpha_w": 0.02} | params)


@pytest.mark.parametrize(("wrong", "n_wrong"), [(7e6, 1), (-999, 1), (-999, 160)])
@pytest.mark.parametrize("n_others", [1, 40])
def test_a_typing_error_or_a_code_does_not_erase_its_column(wrong, n_wrong, n_others):
    X = np.column_stack([WEIGHTS, np.tile(WEIGHTS[::-1, None], n_others)])
    X[:n_wrong, 0] = wrong
    model = learner(max_epochs=60).fit(X, IS_HEAVY)
    assert model.score(X[n_wrong:], IS_HEAVY[n_wrong:]) > 0.93


def test_what_reaches_the_network_is_bounded_and_keeps_its_order():
    X = pd.DataFrame({"weight": WEIGHTS})
    far = pd.DataFrame({"weight": [-1e30, 0, 70, 150, 400, 1e30]})
    features = learner(max_epochs=1).fit(X, IS_HEAVY).preprocessor_.transform(far)[:, 0]
    assert (np.diff(features) > 0).all()
    assert features[[0, -1]].tolist() == [-10, 10]


def test_one_huge_value_leaves_a_sparse_column_its_scale():
    X = np.abs(WEIGHTS - 50)[:, None] * [1, 0]
    X[0, 0] = 1e9
    model = learner(max_epochs=60).fit(sparse.csr_array(X), IS_HEAVY)
    assert model.score(sparse.csr_array(X), IS_HEAVY) > 0.9


@pytest.mark.parametrize("constant", [0.0, 1.0, 250.0])
def test_what_training_never_saw_vary_changes_no_prediction(constant):
    X = pd.DataFrame({"fee": constant, "weight": WEIGHTS, "city": ["a", "b"] * 200})
    model = learner(max_epochs=2).fit(X, IS_HEAVY)
    assert_allclose(model.predict_proba(X.assign(fee=1e4)), model.predict_proba(X))
    assert_allclose(*(model.predict_proba(X.assign(city=x)) for x in (None, "new")))


@pytest.mark.parametrize(
    "spelling", ["%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d %H:%M"]
)
def test_dates_in_any_spelling_are_read_like_dates(spelling):
    days = pd.Series(pd.date_range("2023-01-01", periods=400))
    dates, texts = (
        pd.DataFrame({"day": days}),
        pd.DataFrame({"day": days.dt.strftime(spelling)}),
    )
    one, other = (
        learner(max_epochs=1).fit(x, IS_HEAVY).preprocessor_ for x in (dates, texts)
    )
    assert_allclose(other.transform(texts[1:2]), one.transform(dates[1:2]))


def test_dates_that_could_be_read_in_two_ways_are_refused():
    X = pd.DataFrame({"day": ["01/02/2024", "03/04/2024"] * 2})
    with pytest.raises(ValueError, match=r"'day'.* the day or the month"):
        learner().fit(X, [0, 1] * 2)
    model = learner().fit(X.replace("03/04/2024", "03/14/2024"), [0, 1] * 2)
    with pytest.raises(ValueError, match="'14/03/2024' is none in the spelling"):
        model.predict(pd.DataFrame({"day": ["14/03/2024"]}))


def test_a_category_is_the_same_as_a_number_as_text_and_beside_a_blank():
    ages = np.arange(400) % 89 + 1.0
    X = pd.DataFrame(
        {"rooms": ["1", "2", "3", "4+"] * 100, "band": pd.cut(ages, [0, 30, 90])}
    )
    model = learner(constraints='rooms == "1" -> True').fit(X, X.rooms == "1")
    rooms = pd.Series([1, 2.0, "3", "4+", "1"], dtype=object)
    mixed = pd.DataFrame(
        {"rooms": rooms, "band": pd.cut([*ages[:4], np.nan], [0, 30, 90])}
    )
    assert_allclose(
        model.predict_proba(mixed)[:4], model.predict_proba(X[:4]), atol=1e-6
    )


@pytest.mark.parametrize("wraps", [False, True])
def test_order_and_time_zone_are_those_of_the_fit(wraps, tmp_path):
    sent = pd.Series(
        pd.date_range("2020-12-30", periods=400, freq="h", tz="Asia/Tokyo")
    )
    X = pd.DataFrame(
        {
            "grade": pd.Categorical(np.resize(GRADES, 400), GRADES, ordered=True),
            "sent": sent,
        }
    )
    rules = 'grade < "mid" and sent > "2020-12-31" -> False'
    model = (
        ConstrainedClassifier(DummyClassifier(), constraints=rules)
        if wraps
        else learner(constraints=rules)
    )
    model.fit(X, np.arange(400) % 3 > 0).save(tmp_path / "model")
    # In Tokyo, the new year has begun at the second of these.
    moments = pd.to_datetime(
        ["2020-12-31 14:00", "2020-12-31 16:00", "2020-12-31 16:00"], utc=True
    )
    for grades in (
        ["low", "low", "high"],
        pd.Categorical(["low", "low", "high"], ordered=True),
    ):
        served = pd.DataFrame({"grade": grades, "sent": moments})
        is_ruled_out = load(tmp_path / "model").predict_proba(served)[:, 1] == 0
        assert is_ruled_out.tolist() == [False, True, False]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_unlabelled_rows_with_a_large_mean_or_a_typing_error_are_on_the_same_scale(
    frame,
):
    amounts, more = (1.7e9 + RNG.normal(size=400) for _ in range(2))
    more[0] = 1e12
    model = learner(max_epochs=1)
    model.fit(frame({"a": amounts}), IS_HEAVY, X_unlabeled=frame({"a": more}))
    assert model.settings_.self_training == 1


def test_a_model_holds_no_text_of_one_row_and_still_knows_it(tmp_path):
    X = pd.DataFrame({"note": ["nothing"] * 30 + ["told us of her divorce"]})
    model = learner(max_epochs=100).fit(X, X.note != "nothing")
    model.save(tmp_path / "model")
    assert b"divorce" not in (tmp_path / "model").read_bytes()
    assert load(tmp_path / "model").predict(X[-2:]).tolist() == [False, True]


DAYS = pd.Series(pd.date_range("2021-03-01", periods=400))


@pytest.mark.parametrize("blank", ["", "  ", None])
@pytest.mark.parametrize(
    "days",
    [DAYS.dt.strftime("%Y-%m-%d"), DAYS.dt.strftime("%d.%m.%Y"), DAYS.dt.date],
    ids=["iso", "german", "objects"],
)
def test_a_blank_among_dates_is_a_missing_date(days, blank):
    is_blank = np.arange(400) % 50 == 7
    dates = pd.DataFrame({"day": DAYS.mask(is_blank)})
    cells = pd.DataFrame({"day": np.where(is_blank, blank, days.to_numpy(object))})
    one, other = (
        learner(max_epochs=1).fit(x, IS_HEAVY).preprocessor_.encode(x)
        for x in (dates, cells)
    )
    assert_allclose(one, other)


def test_a_word_among_dates_is_named():
    X = pd.DataFrame({"day": [*DAYS.astype(str)[1:].repeat(2), "n/a", "n/a"]})
    with pytest.raises(ValueError, match="dates, beside 'n/a'"):
        learner().fit(X, IS_HEAVY.repeat(2))


@pytest.mark.parametrize(
    "spelling", ["%m/%d/%y", "%d-%b-%y", "%m/%d/%y %H:%M +0100", "%d.%m.%y"]
)
def test_a_year_without_its_century_is_refused(spelling):
    short = pd.DataFrame({"day": DAYS.dt.strftime(spelling)})
    with pytest.raises(ValueError, match=r"'day'.*(century|dates)"):
        learner().fit(short, IS_HEAVY)
    model = learner(max_epochs=1).fit(pd.DataFrame({"day": DAYS}), IS_HEAVY)
    with pytest.raises(ValueError, match=r"'day'.*(century|dates)"):
        model.predict(short[:1])


def ordered(values, order, library):
    column = pd.Categorical(values, order, ordered=True)
    if library == "polars":
        return pl.DataFrame({"grade": pl.Series(list(values), dtype=pl.Enum(order))})
    frame = pd.DataFrame({"grade": column})
    if library == "pandas":
        return frame
    table = pa.Table.from_pandas(frame)
    return table if library == "arrow" else table.to_pandas(types_mapper=pd.ArrowDtype)


LIBRARIES = ["pandas", "polars", "arrow", "pandas on arrow"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_order_may_grow_at_its_end_and_nowhere_else(library):
    X = ordered([*GRADES, None] * 20, GRADES, library)
    model = learner(max_epochs=1).fit(X, [0, 0, 1, 1] * 20)
    more = [*GRADES, "top"]
    ranks = model.preprocessor_.encode(ordered([*more, None], more, library))
    assert_allclose(ranks[:, 0], [1, 2, 3, 4, np.nan])
    for order in (["new", *GRADES], ["low", "new", "mid", "high"]):
        with pytest.raises(ValueError, match=r"'new', whose place .* is unknown"):
            model.predict(ordered(order, order, library))
    with pytest.raises(ValueError, match=r"'top', whose place .* is unknown"):
        model.predict(pd.DataFrame({"grade": more}))


@pytest.mark.parametrize("library", [*LIBRARIES, "text", "numbers"])
def test_no_file_depends_on_a_category_of_one_row(library, tmp_path):
    """So no guess at it can be confirmed either."""
    files = set()
    for secret in ("leprosy", "measles"):
        order = ["cold", "flu", secret]
        values = ["cold", "flu"] * 20 + [secret]
        if library == "text":
            X = pd.DataFrame({"grade": values})
        elif library == "numbers":
            X = pd.DataFrame({"grade": pd.Categorical([ord(x[0]) for x in values])})
        else:
            X = ordered(values, order, library)
        y = np.arange(41) == 40
        model = learner(max_epochs=60, random_state=0).fit(X, y)
        model.save(tmp_path / "model")
        assert (load(tmp_path / "model").predict(X) == y).all()
        wrapper = ConstrainedClassifier(DummyClassifier(), constraints=None).fit(X, y)
        assert secret.encode() not in pickle.dumps(wrapper) + pickle.dumps(model)
        files.add(repr(load(tmp_path / "model")._inputs))
    assert len(files) == 1


def test_the_only_text_among_numbers_may_be_rare():
    X = pd.DataFrame({"rooms": [1, 2] * 10 + ["4+"]})
    assert len(learner(max_epochs=1).fit(X, np.arange(21) % 2).predict(X)) == 21


def test_the_encoded_table_is_freed_without_a_collection():
    def n_tables():
        return sum(type(x) is Table for x in gc.get_objects())

    X = pd.DataFrame({"weight": WEIGHTS, "city": ["a", "b"] * 200})
    model = learner(max_epochs=1, constraints="weight > 80 -> True")
    model.fit(X, IS_HEAVY)
    gc.disable()
    try:
        before = n_tables()
        violation_report(model.fit(X, IS_HEAVY), X)
        assert n_tables() == before
    finally:
        gc.enable()
