"""Run every example of the README, the manual and the notebooks."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from examples import write_tiny_bert
from matplotlib import pyplot
from notebook_data import write_stand_ins
from sklearn.utils import Bunch

from sklearn_constrained import datasets, demo
from sklearn_constrained._core import estimator
from sklearn_constrained._tasks.sentences.pretrained import PretrainedWords

ROOT = Path(__file__).parents[1]


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


PAGES = [
    page
    for page in (
        ROOT / "README.md",
        ROOT / "CONTRIBUTING.md",
        *sorted(ROOT.glob("docs/*.md")),
    )
    if examples_in(page)
]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Work in an empty folder, with small stand-ins for the two downloads."""
    treebank = Bunch(
        train=datasets.make_treebank(20, random_state=0),
        test=datasets.make_treebank(5, random_state=1),
    )
    download = PretrainedWords.download
    monkeypatch.setattr(datasets, "fetch_treebank", lambda name: treebank)
    monkeypatch.setattr(
        PretrainedWords,
        "download",
        lambda _, **options: download(write_tiny_bert(tmp_path), **options),
    )
    # Examples that set no random_state must not pass or fail by chance.
    monkeypatch.setattr(estimator, "new_seed", lambda *_: 0)
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.filterwarnings("ignore:No candidate is within")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page):
    namespace = {"__name__": "__main__"}
    for example in examples_in(page):
        exec(compile(example, page.name, "exec"), namespace)
    assert any(
        "sklearn_constrained" in getattr(x, "__module__", "")
        for x in namespace.values()
    )


# After one epoch, a model is rightly warned of.
@pytest.mark.filterwarnings(
    "ignore:No candidate is within|The model misses|Feasibility cost|.*cannot be promised|No "
    "dual step|The gold labels"
)
@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)
def test_notebooks_run_at_reduced_size(path, tmp_path, monkeypatch):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    code = "\n".join(
        "".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"
    )
    code = re.sub(r"(?m)^EPOCHS = \d+$", "EPOCHS = 1", code)
    code = code.replace("dslim/bert-base-NER", str(write_stand_ins(tmp_path)))
    monkeypatch.setenv("SKLEARN_CONSTRAINED_DATA", str(tmp_path))
    exec(compile(code, path.name, "exec"), {})


def test_manual_builds_without_a_warning(tmp_path):
    command = [
        sys.executable,
        "-m",
        "sphinx",
        "-qW",
        "-b",
        "dummy",
        ROOT / "docs",
        tmp_path,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_demo_runs_on_a_folder_of_conllu_files(tmp_path, capsys):
    with pytest.raises(SystemExit):
        demo.main(["--treebank", str(tmp_path)])
    assert "no file named like train.conllu" in capsys.readouterr().err
    for split in ("train", "test"):
        datasets.write_conllu(
            tmp_path / f"xx-ud-{split}.conllu", *datasets.make_treebank(5)
        )
    demo.main(["--treebank", str(tmp_path)])
    printed = capsys.readouterr().out
    before, after, enforced = map(
        int, re.findall(r"(?m)^(?:without|trained|enforced) .* (\d+)$", printed)
    )
    assert before > after >= enforced == 0
    wrong_sums = dict(re.findall(r"(?m)^ +(0|0.01) +0.1 +([\d.]+)$", printed))
    assert float(wrong_sums["0.01"]) < float(wrong_sums["0"]) / 2
    assert "5 training sentences" in printed
    assert "slack-margin" in printed
