import shutil

import numpy as np
import pytest

from lpjax import data

CONTENT = "naïve café 🙂\nabcdefghi\n" * 4


def spelt(dataset, tokens):
    return "".join(dataset.alphabet[token] for token in tokens.ravel())


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "story.txt"
    path.write_bytes(CONTENT.encode())
    return path


def test_windows_spell_the_text_and_labels_are_one_ahead(file):
    dataset = data.text(file, context=5, validation_share=0.25)  # 69 and 23 characters
    assert dataset.alphabet == "".join(sorted(set(CONTENT)))
    assert dataset.classes == len(dataset.alphabet)
    for examples, start, windows in (dataset.train, 0, 13), (dataset.validation, 69, 4):
        assert examples.task == "tokens"
        assert examples.inputs.shape == (windows, 5) and examples.inputs.dtype == np.int32
        assert spelt(dataset, examples.inputs) == CONTENT[start:][: 5 * windows]
        assert spelt(dataset, examples.labels) == CONTENT[start + 1 :][: 5 * windows]


def test_a_file_from_windows_is_the_same_text(file):
    plain = data.text(file, context=5)
    file.write_bytes(CONTENT.replace("\n", "\r\n").encode("utf-8-sig"))
    windows = data.text(str(file), context=5)
    assert windows.alphabet == plain.alphabet
    np.testing.assert_array_equal(windows.train.inputs, plain.train.inputs)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused(file, encoding):
    file.write_bytes(("abc" * 50 + "é" * (encoding == "latin-1")).encode(encoding))
    with pytest.raises(ValueError, match=r"story\.txt is not UTF-8"):
        data.text(file, context=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": 9}, "9 to validate with.*context=9"),
        ({"context": 0}, "context must be"),
        ({"validation_share": 1}, "validation_share must be"),
    ],
)
def test_bad_options(file, options, message):
    with pytest.raises(ValueError, match=message):
        data.text(file, **options)


def test_a_missing_or_broken_program_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="apt install bible-kjv"):
        data.text()
    (tmp_path / "bible").write_text("#!/bin/sh\necho Cannot open data file\n")
    (tmp_path / "bible").chmod(0o755)
    with pytest.raises(OSError, match=r"Cannot open data file.*apt install"):
        data.text()


@pytest.mark.skipif(shutil.which("bible") is None, reason="needs Debian's bible-kjv")
def test_the_new_testament():
    dataset = data.text()
    assert dataset.classes == 63
    assert (len(dataset.train), len(dataset.validation)) == (13352, 1483)
    opening = spelt(dataset, dataset.train.inputs[:2])
    assert opening.startswith("The book of") and "Abraham.\nAbraham begat" in opening
