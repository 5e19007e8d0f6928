"""Download a Universal Dependencies treebank."""

import gzip
import http.client
import io
import re
import sys
import tarfile
import warnings
import zlib
from pathlib import Path, PurePosixPath

from sklearn.datasets import fetch_file, get_data_home
from sklearn.utils import Bunch

from sklearn_constrained._data.sentences.conllu import read_conllu
from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._data.sentences.tree import Tree

_URL = "https://github.com/UniversalDependencies/{repository}/archive/r{release}.tar.gz"
_SPLITS = ("train", "dev", "test")
# A large split comes in parts, such as "-train-a.conllu".
_DATA_FILE = re.compile(r"[a-z_0-9]+-ud-(train|dev|test)(-\w+)*\.conllu")
_NOTES = ("README.md", "README.txt", "LICENSE.txt")
_LANGUAGE_TABLE = """
af Afrikaans  ar Arabic  be Belarusian  bg Bulgarian  ca Catalan  cop Coptic  cs Czech
cu Old_Church_Slavonic  cy Welsh  da Danish  de German  el Greek  en English  es Spanish
et Estonian  eu Basque  fa Persian  fi Finnish  fo Faroese  fr French  fro Old_French
ga Irish  gd Scottish_Gaelic  gl Galician  got Gothic  grc Ancient_Greek  he Hebrew
hbo Ancient_Hebrew  hi Hindi  hr Croatian  hu Hungarian  hy Armenian  id Indonesian
is Icelandic  it Italian  ja Japanese  ka Georgian  kk Kazakh  ko Korean  la Latin
lt Lithuanian  lv Latvian  lzh Classical_Chinese  mr Marathi  mt Maltese  nl Dutch
no Norwegian  pcm Naija  pl Polish  pt Portuguese  ro Romanian  ru Russian  sa Sanskrit
sk Slovak  sl Slovenian  sme North_Sami  sr Serbian  sv Swedish  ta Tamil  te Telugu
th Thai  tr Turkish  ug Uyghur  uk Ukrainian  ur Urdu  vi Vietnamese  wo Wolof
zh Chinese
"""
_LANGUAGES = dict(re.findall(r"(\w+) (\w+)", _LANGUAGE_TABLE))
_CITATION = (
    "de Marneffe, Manning, Nivre and Zeman, 'Universal Dependencies', Computational "
    "Linguistics 47(2), 2021. Treebank {repository}, release {release}{credit}."
)


def fetch_treebank(
    name: str,
    *,
    release: str = "2.16",
    data_home: object = None,
    download_if_missing: bool = True,
    n_retries: int = 3,
    delay: float = 1.0,
    progress: bool = True,
) -> Bunch:
    """Load a Universal Dependencies treebank, and download it if it is not cached.

    Parameters
    ----------
    name : str
        A code such as ``"en_ewt"``, or a repository such as ``"UD_English-EWT"``.
    release : str, default="2.16"
        The release of Universal Dependencies.
    data_home : str or path, default=None
        The cache. None is scikit-learn's data home.
    download_if_missing : bool, default=True
        If false, a treebank that is not cached raises OSError.
    n_retries : int, default=3
        How often to try again after a failed download.
    delay : float, default=1.0
        The seconds between tries.
    progress : bool, default=True
        Whether to announce a download.

    Returns
    -------
    treebank : Bunch
        train, dev, test : (sentences, trees) or None
            As from :func:`read_conllu`; None for a split that the treebank lacks.
        license, citation : str
            Its terms, and whom to credit.
        DESCR : str
            Its README, which may ask for a citation of its own.
    """
    repository = _repository(name)
    if not (isinstance(release, str) and re.fullmatch(r"\d+\.\d+", release)):
        raise ValueError(f"release must be a string such as '2.16', got {release!r}.")
    folder = Path(get_data_home(data_home)) / "universal_dependencies"
    path = folder / f"{repository.lower()}-r{release}.tar.gz"
    if not path.exists():
        if not download_if_missing:
            raise OSError(
                f"{name} is not in {folder}, and download_if_missing is false."
            )
        folder.mkdir(exist_ok=True)
        url = _URL.format(repository=repository, release=release)
        if progress:
            print(f"Downloading {url}", file=sys.stderr)
        _download(url, path, n_retries, delay)
    try:
        files = _unpack(path)
    except OSError as error:
        path.unlink()
        raise OSError(
            f"{path} was damaged, and has been removed. Call again to download it. {error}"
        ) from error

    markdown, plain_text, licence = (
        files.get(note, b"").decode(errors="replace") for note in _NOTES
    )
    readme = markdown or plain_text
    metadata = dict(re.findall(r"^(License|Contributors): *(.+?)\s*$", readme, re.M))
    if re.search(r"^Includes text: *no\b", readme, re.M | re.I):
        warnings.warn(
            f"{repository} comes without its words, for reasons of copyright: every form "
            "is '_'. Its README, in DESCR, says how to get them.",
            stacklevel=2,
        )
    credit = f", by {metadata['Contributors']}" if "Contributors" in metadata else ""
    return Bunch(
        **{split: _read_split(files, split) for split in _SPLITS},
        license=metadata.get("License") or licence,
        citation=_CITATION.format(
            repository=repository, release=release, credit=credit
        ),
        DESCR=readme,
    )


def _repository(name: str) -> str:
    if isinstance(name, str) and re.fullmatch(r"UD_[A-Za-z_]+-[A-Za-z0-9]+", name):
        return name
    code = re.fullmatch(r"([a-z]+)_([a-z0-9]+)", str(name))
    if code is None or code[1] not in _LANGUAGES:
        raise ValueError(
            f"Unknown treebank {name!r}. Give a code such as 'en_ewt', or for a less "
            "common language the name of its repository, such as 'UD_Breton-KEB'."
        )
    # GitHub ignores letter case, so "UD_Italian-POSTWITA" finds "UD_Italian-PoSTWITA".
    return f"UD_{_LANGUAGES[code[1]]}-{code[2].upper()}"


def _download(url: str, path: Path, n_retries: int, delay: float) -> None:
    try:
        fetch_file(url, path.parent, path.name, n_retries=n_retries, delay=delay)
    except (OSError, http.client.HTTPException) as error:
        if getattr(error, "code", None) == 404:
            raise ValueError(
                f"There is no {url}. Check the name and the release."
            ) from None
        raise OSError(f"Could not download {url}: {error}") from error


def _unpack(path: Path) -> dict[str, bytes]:
    """Read the data and notes in the archive's top folder. Nothing is extracted."""
    files = {}
    try:
        with (
            gzip.open(path) as stream,
            tarfile.open(fileobj=stream, mode="r|") as archive,
        ):
            for member in archive:
                name = "/".join(PurePosixPath(member.name).parts[1:])
                if member.isfile() and (name in _NOTES or _DATA_FILE.fullmatch(name)):
                    files[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
            # gzip checks its sum only at the very end.
            stream.read()
    except (EOFError, zlib.error, tarfile.TarError) as error:
        raise OSError(f"The archive is incomplete: {error}") from error
    if set(files) <= set(_NOTES):
        raise OSError("The archive holds no CoNLL-U file.")
    return files


def _read_split(
    files: dict[str, bytes], split: str
) -> tuple[list[Sentence], list[Tree | None]] | None:
    sentences = []
    trees = []
    for name in sorted(name for name in files if f"-ud-{split}" in name):
        file = io.BytesIO(files[name])
        file.name = name
        more_sentences, more_trees = read_conllu(file)
        sentences += more_sentences
        trees += more_trees
    return (sentences, trees) if sentences else None
