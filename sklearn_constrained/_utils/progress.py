"""A progress bar for a terminal or a notebook."""

import warnings
from typing import Any


def progress_bar(**options: object) -> Any:
    with warnings.catch_warnings():
        # Without ipywidgets a notebook gets the text bar, which is no fault.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm(**options)
