"""Docstring sections that the estimators share."""

import re
import textwrap
from typing import TypeVar

_Documented = TypeVar("_Documented")

_PENALIZE = """\
penalize : {"auto", "all", "unenforced"}, default="auto"
    Which rules get multipliers, of those that the model's probabilities can break.
    ``"unenforced"`` spares the rules that ``predict`` keeps anyway. ``"auto"`` does so unless
    `output_space` is ``"all"``, `inference` is ``"argmax"`` or `alpha_lambda` is a number."""
_SECTIONS = {
    "penalize": _PENALIZE,
    "constraint_parameters": """\
constraints : rule, str, or a list or a dict of them, default=None
    The rules; see :mod:`sklearn_constrained.constraints`. A string is read by
    :func:`~sklearn_constrained.constraints.parse_rules`, and a dict gives each rule a name.
output_space : {"auto", "all", "valid"}, default="auto"
    ``"valid"`` makes a model of only the outputs that satisfy the built-in rules on
    single samples: the loss compares gold with valid outputs, and probabilities sum over
    valid outputs. ``"auto"`` is ``"valid"`` where some rule can be summed over, unless
    `inference` is ``"argmax"`` or `alpha_lambda` is a number.
self_training : float or "auto", default="auto"
    The weight of a loss that draws unlabelled samples and unknown entries toward the
    averaged network's predictions under the rules. ``"auto"`` is 1, or 0.3 for the
    tagger. It is 0 if `alpha_lambda` is a number.
"""
    + _PENALIZE,
    "dual_parameters": """\
warmup : int, float or "auto", default="auto"
    The steps on the weights before the first dual step, and before the teacher begins. A
    float is a share of the planned steps, or under ``partial_fit`` of those of the first
    call. ``"auto"`` is 0.1, or 0.6 for a tagger or a parser that has a teacher.
d : int, default=0
    The gap between dual steps starts at one step and grows by `d` each time.
beta : float, default=0.0
    Dual step ``n > 0`` has the rate ``alpha_lambda / (1 + beta * (n + 1))``.
alpha_lambda : float, "adaptive" or "auto", default="auto"
    The first learning rate of the multipliers. A number gives plain Algorithm 1 on
    mean violations. ``"auto"`` is ``"adaptive"``, which suits the scale of each rule and how
    rarely it is broken.""",
    "search_parameters": """\
slack_search : {"hull", "exact"}, default="hull"
    How the most violating output is found under slack rescaling. The paper's hull
    search can miss it for trees, and for tags with a cost matrix.
inference : {"auto", "argmax", "constrained"}, default="auto"
    ``"auto"`` predicts the best output that obeys the built-in rules. ``"constrained"``
    enforces your own functions too, and ``"argmax"`` is the bare network. It can be
    changed after the fit.
inference_time_limit : float or None, default=10.0
    The seconds that constrained inference may spend on a sample before it raises.""",
    "training_parameters": """\
module_params : dict, default=None
    Arguments of `module`. ``set_params(module__NAME=...)`` sets one.
optimizer : torch optimizer class or "auto"
    It gets `alpha_w` as its ``lr``. The default is Adam; see `module` for sparse X.
optimizer_params : dict, default=None
    Its other arguments. ``set_params(optimizer__NAME=...)`` sets one.
early_stopping : bool, default=False
    Whether to stop once the validation score stalls, and restore the best weights.
    Once a rule has been broken, only epochs after the warm-up count. Those that meet the
    rates come first.
scoring : str or callable, default=None
    The validation score. None means ``score``.
validation_fraction : float, default=0.1
    The share of samples held out for early stopping if there is no ``X_val``.
n_iter_no_change : int, default=10
    The epochs without a better score after which training stops.
max_grad_norm : float, default=None
    Clips the norm of the gradient.
warm_start : bool, default=False
    Whether ``fit`` continues from the last fit, dual schedule included. If the
    constraints have other names, their multipliers and schedule start anew. A change to
    what shaped the network, such as `module_params`, is refused.
checkpoint_dir : str or path, default=None
    A folder in which ``fit`` keeps its state after each epoch. After an interruption,
    the same call goes on from there. A finished fit removes its file.
callbacks : list of skorch callbacks, default=None
    Each fit works on copies, which it leaves in ``net_.callbacks_``. An ``EarlyStopping``
    among them takes the place of `n_iter_no_change`.
device : str or torch.device, default="cpu"
    Where the module runs.
random_state : int, RandomState or None, default=None
    Seeds the weights, the batches and dropout. A fit on a GPU may still vary a little.
verbose : int, default=0
    Above 0, prints ``settings_`` and shows a progress bar.""",
    "sentence_parameters": """\
features : tuple of str, default=("form",)
    The fields of the words that the network reads. Floats and vectors count as numbers,
    and all else as categories. Rules can read all fields.
max_sentence_length : int, default=2000
    Longer sentences are refused.
encoder : str or path, default=None
    A Hugging Face name or folder, whose word vectors join the input of `module`. It
    needs the ``pretrained`` extra.
word_vectors : int or "auto", default="auto"
    The width of the vectors that a first fit learns from any unlabelled sentences, and that
    join the input of `module`. "auto" is 50, but 0 beside `encoder` or a numeric
    `alpha_lambda`.
fine_tune : bool, default=False
    Whether to train `encoder`. If not, a fit encodes each sentence once.
alpha_encoder : float, default=2e-05
    The learning rate of `encoder` under `fine_tune`.
module : torch module class or instance, default=None
    Maps a :class:`~sklearn_constrained.modules.SentenceBatch` to vectors of shape
    (batch, word, dim). None is :class:`~sklearn_constrained.modules.BiLSTMEncoder`.
average : bool or "auto", default="auto"
    Whether to predict with a running average of the weights. ``"auto"`` does.
max_epochs : int or "auto", default="auto"
    The passes over the labelled sentences. ``"auto"`` aims at 6,000 steps, or 8,000
    for a parser with `tasks`, within 10 to 40 epochs.
batch_size : int or "auto", default="auto"
    The size of a step. ``"auto"`` grows from 100 to 600 words with the data. A batch holds
    sentences of similar length.
batch_unit : {"auto", "samples", "words"}, default="auto"
    What `batch_size` counts. Under ``"auto"``, a number that you give counts sentences.""",
    "preprocessor": """\
preprocessor : "auto", transformer or None, default="auto"
    Prepares X for the network, while rules read X as it is. ``"auto"`` brings numbers to one
    scale, and in a DataFrame encodes categories, dates and missing values; it leaves the
    input of a `module` of your own alone. A transformer is cloned, and fitted on the
    training rows without `context_columns`.""",
    "fitted_attributes": """\
net_ : skorch.NeuralNet
    The trained net.
settings_ : Bunch
    What each ``"auto"`` came to, under the parameter's name, such that passing those back
    repeats the fit. Its other entries tell what else the fit chose, such as ``n_held_out``,
    the number of samples that the weights never trained on.
constraint_names_ : list of str
    The names of the K constraints.
exact_constraints_ : list of str
    Those that the model's probabilities obey exactly, and that need no multiplier.
confidences_ : dict
    How often each heuristic is right, as stated and then corrected by the labels.
output_space_ : {"all", "valid"}
    What `output_space` came to.
n_relaxed_ : int
    In the valid space, the training samples whose gold breaks such a rule.""",
    "fit_parameters": """\
X_unlabeled : like X, default=None
    Samples for the rules and the teacher. Pass ``(X_unlabeled,)`` to keep a
    search from slicing it if it is as long as X.
X_val, y_val : like X and y, default=None
    Scored after each epoch, for ``history_`` and for early stopping.""",
}


def with_shared_docs(documented: _Documented) -> _Documented:
    """Replace each docstring line of the form `{section}`."""
    if documented.__doc__:
        documented.__doc__ = re.sub(
            r"^( *)\{(\w+)\}$",
            lambda line: textwrap.indent(_SECTIONS[line[2]], line[1]),
            documented.__doc__,
            flags=re.MULTILINE,
        )
    return documented
