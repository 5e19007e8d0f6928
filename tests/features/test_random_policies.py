"""Draw policies on raw tables, and check each guarantee with plain pandas."""

import numpy as np
import pandas as pd
import pytest
import torch
from examples import classifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_constrained.metrics import violation_report

GRADES = ["low", "mid", "high"]
pytestmark = pytest.mark.filterwarnings("ignore:The gold labels")


def table(rng, scale, n):
    X = pd.DataFrame(
        {
            "income": scale * rng.lognormal(0, 1, n),
            "age": rng.integers(10, 80, n).astype(float),
            "debt": rng.normal(size=n) / scale,
            "grade": pd.Categorical(rng.choice(GRADES, n), GRADES, ordered=True),
            "country": rng.choice(["DE", "FR", "US"], n),
        }
    )
    X.loc[0, "age"] = -999
    return X.mask(rng.random(X.shape) < 0.1)


@pytest.mark.parametrize("seed", range(24))
def test_every_guarantee_holds_for_any_weights(seed):
    rng = np.random.default_rng(seed)
    scale = float(10.0 ** rng.integers(-4, 9))
    X, new = table(rng, scale, 80), table(rng, scale, 200)
    knock_outs = {
        f"income < {scale / 2!r}": lambda X: X.income < scale / 2,
        "age < 18": lambda X: X.age < 18,
        'grade < "mid" and country != "DE"': lambda X: (
            (X.grade < "mid") & (X.country != "DE") & X.country.notna()
        ),
        "debt is missing": lambda X: X.debt.isna(),
        'country in ["US"] and debt > 0': lambda X: (
            X.country.isin(["US"]) & (X.debt > 0)
        ),
    }
    chosen = [x for x in knock_outs if rng.random() < 0.6]
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["income", "age", "debt"]),
        (OneHotEncoder(handle_unknown="ignore"), ["grade", "country"]),
    )
    model = classifier(
        constraints=[
            *(f"{x} -> not approve" for x in chosen),
            "increasing(income, approve)",
        ],
        preprocessor=steps if seed % 2 else "auto",
        max_epochs=1,
    ).fit(X, rng.choice(["approve", "decline", "review"][: 2 + seed % 3 % 2], 80))
    for weight in model.net_.module_.parameters():
        weight.data = torch.tensor(rng.normal(size=weight.shape)).to(weight)

    is_approved, p = model.predict(new) == "approve", model.predict_proba(new)
    for condition in chosen:
        assert not is_approved[knock_outs[condition](new)].any(), condition
    richer = new.assign(income=new.income * rng.uniform(1, 30, len(new)))
    assert (model.predict_proba(richer)[:, 0] >= p[:, 0] - 1e-5).all()
    assert (model.predict(richer)[is_approved] == "approve").all()
    np.testing.assert_allclose(model.predict_proba(new[7:8]), p[7:8], atol=1e-4)
    if seed < 4:
        assert violation_report(model, new).total == 0


def test_an_audit_skips_the_rows_that_other_rules_leave_no_class():
    X = pd.DataFrame({"age": [15, 30, 40, 50] * 5, "income": [0, 10, 60, 90] * 5})
    rules = (
        "age < 18 -> not approve\nincome > 50 -> approve\nincreasing(income, approve)"
    )
    model = classifier(constraints=rules).fit(
        X, np.where(X.income > 50, "approve", "decline")
    )
    assert violation_report(model, X).total == 0
