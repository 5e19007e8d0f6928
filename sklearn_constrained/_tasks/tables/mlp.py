"""The default networks for tables."""

import itertools
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor, nn
from torch.nn import functional

from sklearn_constrained._utils.dropout import _Dropout

_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}


def _prepared(module: nn.Module, X: Tensor) -> Tensor:
    """Apply the fixed first layer, if an estimator has given the module one."""
    preparation = module._modules.get("preparation")
    return X if preparation is None else preparation(X)


class MLP(nn.Module):
    """A multilayer perceptron that takes dense or sparse rows.

    Parameters
    ----------
    n_features, n_outputs : int
        The widths of the input and of the logits. The estimator fills them in.
    hidden_layer_sizes : int or sequence of int, default=(256,)
        The width of each hidden layer. ``()`` gives a linear model.
    activation : {"relu", "gelu", "tanh"}, default="relu"
        Follows each hidden layer.
    dropout : float, default=0.0
        The share of hidden units dropped in training.
    input_dropout : float, default=0.0
        The share of input values dropped in training.
    """

    accepts_sparse = True

    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        *,
        hidden_layer_sizes: int | Sequence[int] = (256,),
        activation: str = "relu",
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        sizes = hidden_layer_sizes
        sizes = list(sizes) if isinstance(sizes, Sequence) else [sizes]
        if not all(isinstance(size, Integral) and size > 0 for size in sizes):
            raise ValueError(
                f"hidden_layer_sizes must be positive integers, got {hidden_layer_sizes!r}."
            )
        if activation not in _ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {list(_ACTIVATIONS)}, got {activation!r}."
            )
        widths = [*sizes, n_outputs]
        self.input_dropout = _Dropout(input_dropout, "input_dropout")
        self.first = _InputLayer(n_features, widths[0])
        self.rest = nn.Sequential()
        for n_in, n_out in itertools.pairwise(widths):
            self.rest.extend(
                [_ACTIVATIONS[activation](), _Dropout(dropout), nn.Linear(n_in, n_out)]
            )

    def forward(self, X: Tensor) -> Tensor:
        """Return logits of shape (batch, n_outputs)."""
        X = _prepared(self, X)
        if not X.is_sparse:
            return self.rest(self.first(self.input_dropout(X)))
        return self.rest(self.first.sparse(X, self.input_dropout(X.values())))


class SparseLinear(nn.Module):
    """A linear model for wide, sparse rows such as TF-IDF, and the default for them.

    With ``optimizer="auto"`` it trains by AdaGrad, and a step touches only the features of
    its batch.

    Parameters
    ----------
    n_features, n_outputs : int
        The widths of the input and of the logits. The estimator fills them in.
    dropout, input_dropout : float, default=0.0
        Shares of the input values that are dropped in training. Both act on the only layer.
    """

    accepts_sparse = True

    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        *,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.dropout = _Dropout(1 - (1 - dropout) * (1 - input_dropout))
        self.first = _InputLayer(n_features, n_outputs)
        # A word that training never sees must add nothing to a score.
        nn.init.zeros_(self.first.weight)

    def forward(self, X: Tensor) -> Tensor:
        """Return logits of shape (batch, n_outputs)."""
        X = _prepared(self, X)
        # One that an earlier release pickled has no dropout.
        dropout = self._modules.get("dropout") or _Dropout(0)
        if X.is_sparse:
            return self.first.sparse(X, dropout(X.values()))
        return self.first(dropout(X))

    @torch.no_grad()
    def _divide(self, temperature: float) -> None:
        for weight in self.parameters():
            weight.div_(temperature)


class _InputLayer(nn.Module):
    """A linear layer with a row of weights per feature, so sparse input reads few."""

    # Set while an optimizer trains it that can take gradients for a few rows alone.
    sparse_gradient = False

    def __init__(self, n_features: int, width: int) -> None:
        super().__init__()
        bound = n_features**-0.5
        self.weight = nn.Parameter(
            torch.empty(n_features, width).uniform_(-bound, bound)
        )
        self.bias = nn.Parameter(torch.empty(width).uniform_(-bound, bound))

    def forward(self, X: Tensor) -> Tensor:
        return torch.addmm(self.bias, X, self.weight)

    def sparse(self, X: Tensor, values: Tensor) -> Tensor:
        rows, columns = X.indices()
        starts = torch.searchsorted(rows, torch.arange(len(X), device=X.device))
        return self.bias + functional.embedding_bag(
            columns,
            self.weight,
            starts,
            mode="sum",
            per_sample_weights=values,
            sparse=self.sparse_gradient,
        )
