"""The types of parameters that several packages take."""

import os
from collections.abc import Callable, Collection, Hashable, Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse

# Encoded targets. Those of label sets are sparse if y was.
Codes = np.ndarray | sparse.csr_array
FilePath = str | os.PathLike[str]
Device = torch.device | str
RandomSeed = int | np.random.RandomState | None
# Names, or a dict from numbers to names, or from each output to its classes.
LabelNames = Collection[Hashable] | None
Threshold = float | Mapping[Hashable, float] | ArrayLike
Cost = float | Mapping[Hashable, object] | ArrayLike | None
Scoring = str | Callable[..., float] | None
ModuleMaker = torch.nn.Module | Callable[..., torch.nn.Module] | None
OptimizerMaker = Callable[..., torch.optim.Optimizer] | str
