"""Text, cut into windows of characters for a language model."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import numpy as np

from lpjax._checks import check_count
from lpjax.data._examples import Dataset, Examples
from lpjax.data._limits import MOST_TEXT_BYTES

_NEW_TESTAMENT = "mat1:1-rev22:21"
_HOW_TO_OBTAIN = (
    "Install it with `apt install bible-kjv`, or give any UTF-8 text file as the path "
    "(`data.path=FILE` on the command line)."
)


@dataclass(frozen=True, eq=False)
class Text(Dataset):
    """A data set of characters, in which token `i` stands for `alphabet[i]`."""

    alphabet: str


def text(
    path: str | os.PathLike[str] | None = None, context: int = 64, validation_share: float = 0.1
) -> Text:
    """Cut a text into windows that do not overlap. Each character's label is the next one.

    Args:
        path: A UTF-8 file of at most 512 MiB, whose line ends all become "\\n". By default, the
            King James New Testament as Debian's `bible` program prints it, a verse a line.
        context: The characters in a window.
        validation_share: The share of the text, at its end, to validate with. Each part leaves
            out the last characters that do not fill a window.
    """
    check_count("context", context)
    if not isinstance(validation_share, Real) or not 0 < validation_share < 1:
        raise ValueError(f"validation_share must be above 0 and below 1, got {validation_share!r}")
    content = _new_testament() if path is None else read_utf8(Path(path).expanduser())
    codes, tokens = np.unique(
        np.frombuffer(content.encode("utf-32-le"), "<u4"), return_inverse=True
    )

    parts = np.split(tokens, [round((1 - validation_share) * len(tokens))])
    if min(map(len, parts)) <= context:
        raise ValueError(
            f"{path or 'the text'} gives {len(parts[0])} characters to train on and "
            f"{len(parts[1])} to validate with, but each part needs more than context={context}. "
            "Use a longer text, a shorter context or another validation_share."
        )
    train, validation = (_windows(part, context) for part in parts)
    return Text(train, validation, len(codes), alphabet="".join(map(chr, codes)))


def _windows(tokens: np.ndarray, context: int) -> Examples:
    end = (len(tokens) - 1) // context * context
    inputs, labels = (tokens[shift : end + shift].reshape(-1, context) for shift in (0, 1))
    return Examples(inputs, labels, task="tokens")


def read_utf8(path: Path) -> str:
    """The text of a file, without a byte-order mark, and with "\\n" for every line end."""
    with path.open("rb") as file:
        raw = file.read(MOST_TEXT_BYTES + 1)
    if len(raw) > MOST_TEXT_BYTES:
        raise ValueError(f"{path} is larger than {MOST_TEXT_BYTES >> 20} MiB, the limit for text.")
    try:
        content = raw.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    if "\0" in content:  # UTF-16 without a mark is also valid UTF-8
        raise ValueError(f"{path} is not UTF-8 text (it has zero bytes). Save it as UTF-8.")
    return content


def _new_testament() -> str:
    program = shutil.which("bible")
    if program is None:
        raise FileNotFoundError(f"The default text needs the program `bible`. {_HOW_TO_OBTAIN}")
    result = subprocess.run(
        [program, "-f", _NEW_TESTAMENT], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if result.returncode or not result.stdout.startswith("Mat1:1 "):
        said = (result.stderr or result.stdout).strip()[:200]
        raise OSError(f"{program} did not print the New Testament: {said!r}. {_HOW_TO_OBTAIN}")
    # Each line starts with the verse's reference.
    return "".join(line.partition(" ")[2] for line in result.stdout.splitlines(keepends=True))
