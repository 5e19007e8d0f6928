"""Compile the modules and kernels that most tests need, while `make` installs the rest.

Otherwise each worker of pytest compiles them for itself.
"""

from examples import make_task

for kind in "parser", "tagger", "classifier":
    model, X, y = make_task(kind)
    model.set_params(inference="auto", max_epochs=1).fit(X, y)
    model.predict(X)
    model.predict_proba(X)
