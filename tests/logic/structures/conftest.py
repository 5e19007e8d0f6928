import pytest

from sklearn_constrained._logic.structures import label_logic


@pytest.fixture(autouse=True)
def _circuits_for_few_labels(monkeypatch):
    """Enumeration checks only small cases, which would otherwise never reach a circuit."""
    monkeypatch.setattr(label_logic, "_MOST_LISTED", 0)
