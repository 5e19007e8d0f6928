import numpy as np
import pandas as pd
import pytest
import torch
from examples import classifier
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from sklearn_constrained import ConstrainedNeuralClassifier as Classifier
from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import violation_report


def people(n, seed, n_noisy=0):
    rng = np.random.default_rng(seed)
    group, x = rng.random(n) < 0.5, rng.normal(size=n)
    table = pd.DataFrame(
        {
            "x": x,
            "proxy": group + rng.normal(0, 0.2, n),
            "group": group,
            "old": rng.random(n) < 0.5,
        }
    )
    noise = pd.DataFrame(rng.normal(size=(n, n_noisy))).add_prefix("noise")
    return table.join(noise), x + group + rng.normal(0, 0.7, n) > 1


def fitted(rule, data, **params):
    return Classifier(
        constraints=rule, context_columns=["group", "old"], random_state=0, **params
    ).fit(*data)


@pytest.mark.slow
def test_a_floor_holds_though_the_network_knows_its_rows_by_heart():
    train, (X, y) = people(1500, 0, 100), people(8000, 1, 100)
    assert fitted(None, train, max_epochs=20).predict(X)[y].mean() < 0.75
    assert (
        fitted(c.MinRecall(True, 0.9), train, max_epochs=20).predict(X)[y].mean()
        > 0.885
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("rule", "excess"),
    [
        (c.MinPrecision(True, 0.9), lambda p, y, g: 0.9 - y[p].mean()),
        (c.MaxRate(True, 0.1), lambda p, y, g: p.mean() - 0.1),
        (
            c.EqualizedOdds("group", 0.05),
            lambda p, y, g: (
                max(
                    abs(p[g & (y == k)].mean() - p[~g & (y == k)].mean())
                    for k in (0, 1)
                )
                - 0.05
            ),
        ),
    ],
)
@pytest.mark.slow
def test_a_bound_holds_on_new_rows(rule, excess):
    train, (X, y) = people(6000, 0), people(20000, 1)
    before, after = (
        excess(fitted(own, train).predict(X), y, X.group.to_numpy())
        for own in (None, rule)
    )
    assert after < 0.03 < before


@pytest.mark.filterwarnings("ignore:.*cannot be promised")
def test_early_stopping_keeps_the_rate_and_its_multipliers():
    X, y = people(4000, 0)
    model = fitted(c.DemographicParity("group", 0.02), (X, y), early_stopping=True)
    assert np.ptp(pd.Series(model.predict(X)).groupby(X.group).mean()) < 0.06
    best = [row for row in model.history_ if row["valid_score_best"]][-1]
    assert model.multipliers_.max() == pytest.approx(best["max_multiplier"])


@pytest.mark.slow
def test_a_bound_beyond_small_groups_is_announced():
    X, y = people(400, 0)
    with pytest.warns(
        UserWarning, match=r"cannot be promised.*support only 0\.[12]"
    ) as caught:
        fitted(
            c.DemographicParity(["group", "old"], 0.01),
            (X, y),
            alpha_w=0.02,
            warmup=0.98,
        )
    assert len(caught) == 1


def test_the_report_gives_each_group_once_with_its_interval():
    X, y = people(500, 0)
    model = LogisticRegression().fit(X, y)
    report = violation_report(
        model, X, y, constraints=c.DemographicParity(["group", "old"], 0.1)
    )
    counts = pd.Series(model.predict(X)).groupby([X.group, X.old]).agg(["sum", "size"])
    (rates,) = report.rates.values()
    assert len(rates) == 4
    for row in rates:
        k, n = map(int, counts.loc[row.group])
        assert (row.rate, row.size) == pytest.approx((k / n, n))
        assert (row.low, row.high) == pytest.approx(
            tuple(binomtest(k, n).proportion_ci(method="wilson")), abs=1e-4
        )
    assert max(row.gap for row in report.values()) == pytest.approx(
        np.ptp(counts["sum"] / counts["size"])
    )


@pytest.mark.filterwarnings("ignore:.*cannot be promised")
def test_an_absent_group_is_not_measurable():
    X, y = people(300, 0)
    model = classifier(
        constraints=c.DemographicParity("group", 0.1), context_columns=["group"]
    ).fit(X, y)
    with pytest.warns(UserWarning, match="not measurable"):
        assert "not measurable" in str(violation_report(model, X[X.group]))


@pytest.mark.parametrize(("groups", "slope"), [("ab", 1), ("abc", 0.96)])
def test_many_groups_train_on_a_steeper_sigmoid(groups, slope):
    # At p = 1/4 the steeper sigmoid is s = 1/10, with the slope 2 s (1 - s) / (p (1 - p)).
    p = torch.full((len(groups), 1), 0.25, requires_grad=True)
    context = {"group": np.array([*groups])}
    values = c.DemographicParity("group", 0.1, label="yes")(
        c.Probabilities(p, ["yes"], context=context)
    )
    assert values.tolist() == pytest.approx([-0.1] * len(values))
    (gradient,) = torch.autograd.grad(values[0], p)
    assert gradient.max() == pytest.approx(slope)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_parity_holds_among_ten_groups_of_adult(data_folder):
    table = pd.read_csv(data_folder / "adult" / "train.csv.gz")
    group = 5 * table.sex.eq("Male") + np.digitize(table.age, [26, 33, 41, 50])
    numbers = table[["age", "education-num", "hours-per-week"]]
    kinds = pd.get_dummies(table[["relationship", "occupation"]], dtype=float)
    X = ((numbers - numbers.mean()) / numbers.std()).join(kinds).assign(group=group)
    model = Classifier(
        constraints=c.DemographicParity("group", 0.05),
        context_columns=["group"],
        random_state=0,
    ).fit(X[:6000], table.income.eq(">50K")[:6000])
    rates = pd.Series(model.predict(X)).groupby(group).mean()
    assert 0.02 < np.ptp(rates) < 0.08
