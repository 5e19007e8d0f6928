"""A rule reads the values that its author meant, whatever holds them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from examples import classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import (
    violation_report,
    violation_report_from_predictions,
)

DAYS = pd.to_datetime(
    ["2020-01-01 00:00", "2020-01-01 15:00", "2020-02-01 00:00", None]
)
TABLE = pd.DataFrame(
    {
        "risk": pd.Categorical(
            ["low", "high", "medium", None], ["low", "medium", "high"], ordered=True
        ),
        "day": DAYS,
        "stamp": DAYS.astype("datetime64[ns]").tz_localize("Europe/Berlin"),
        "code": pd.array([2**53, 2**53 + 1, 3, None], "Int64"),
        "share": np.array([0.1, 0.2, 0.3, np.nan], np.float32),
        "limit": [0.3, 0.1, 0.1, 1],
        "town": ["Z\u00fcrich", "Zu\u0308rich ", "Bern", None],
        "wait": pd.to_timedelta([1, 2, 3, None], unit="D"),
    }
)


def rows_where(condition, table=TABLE):
    rule = (
        f"rule: {condition} -> no"
        if isinstance(condition, str)
        else c.Implies(condition, "no", name="rule")
    )
    report = violation_report_from_predictions(
        ["yes"] * len(table), constraints=rule, label_names=["no", "yes"], X=table
    )
    return report.instances("rule").tolist()


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("risk >= medium", [1, 2]),
        ('day == "2020-01-01"', [0, 1]),
        ('day > "2020-01"', [2]),
        ('stamp != "2020-01-01"', [2]),
        (c.Column("day").isin([datetime.date(2020, 2, 1)]), [2]),
        (f"code == {2**53 + 1}", [1]),
        ("share in [0.1, 0.3]", [0, 2]),
        ("share > `limit`", [1, 2]),
        (c.Column("share") <= c.Column("limit"), [0]),
        ('town == "Z\u00fcrich"', [0, 1]),
        ("town not in [Bern]", [0, 1]),
        ("town is missing", [3]),
        (c.Column("wait") > datetime.timedelta(days=2), [2]),
    ],
    ids=str,
)
def test_a_condition_follows_the_type_of_its_column(condition, rows):
    assert rows_where(condition) == rows


def test_polars_reads_as_pandas_does():
    risk = pl.Series(["low", "high", None], dtype=pl.Enum(["low", "medium", "high"]))
    assert rows_where("risk >= medium", pl.DataFrame({"risk": risk})) == [1]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("town < Bern", "no order but the alphabet"),
        ("town == bern", "has 'Bern'"),
        ("wait > 2", "needs a unit"),
        ("share > limit", "also the name of a column"),
        ("town == None", "is missing"),
        ("day > `share`", "cannot be compared"),
    ],
)
def test_a_condition_with_two_readings_is_refused(condition, message):
    with pytest.raises(ValueError, match=message):
        rows_where(condition)


def test_a_number_is_a_name_where_columns_are_named_by_numbers():
    assert rows_where("1 > 5", pd.DataFrame({1: [9, 0], 2: [0, 9]})) == [0]


def test_behind_a_scaler_an_audit_reads_raw_columns_and_a_policy_is_refused():
    X = pd.DataFrame({"hours": np.linspace(20, 80, 100)})
    y = np.where(X.hours > 40, "yes", "no")
    rule = "hours > 60 -> no"
    scaler = StandardScaler().set_output(transform="pandas")
    model = make_pipeline(scaler, classifier(alpha_w=0.1)).fit(X, y)
    assert violation_report(model, X, constraints=rule).total == (X.hours > 60).sum()
    with pytest.raises(ValueError, match=r"'hours'.*has been scaled"):
        make_pipeline(scaler, classifier(constraints=rule)).fit(X, y)
