"""The multipliers of an estimator."""

from typing import Self

import torch
from torch import nn

from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._methods.lagrangian import Lagrangian


class Criterion(Lagrangian):
    """The Lagrangian of a fit, whose rules have their names and their scope already.

    The net takes its dual steps, so a call only gives the penalty.
    """

    def __init__(
        self, params: Params, names: list[str], scope: Scope, module: nn.Module
    ) -> None:
        weight = next(module.parameters(), None)
        if weight is None:
            raise ValueError("`module` has no weights to train.")
        self.names = names
        self.scope = scope
        # The parameter as the user gave it, for errors.
        self.given_step = step = params.alpha_lambda
        super().__init__(
            params.constraints,
            scope.labels.keys,
            alpha_lambda=0 if isinstance(step, str) else step,
            d=int(params.d),
            beta=float(params.beta),
        )
        if weight.dtype in (torch.float64, torch.complex128):
            self.double()
        self.eval()

    def to(self, *args: object, **kwargs: object) -> Self:
        """Stay on the CPU, which takes the dual steps."""
        return self

    def _name_constraints(self) -> list[str]:
        return self.names

    def _scope(self, rules: Rules, exclusive: bool) -> Scope:
        return self.scope
