import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import jgen
from jgen._data import storage

GOOD = Path(__file__).parent / "version1" / "poisson.jgen"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad.jgen"


def test_every_truncation_is_reported(path):
    content = GOOD.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"bad\.jgen' is damaged: it is truncated"):
            jgen.load(path)


def test_no_flipped_bit_is_misread(path):
    content = GOOD.read_bytes()
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(ValueError, match=r"bad\.jgen"):
            jgen.load(path)


@pytest.mark.parametrize(
    "content",
    [b"length,species\n1.5,adelie\n", pickle.dumps({"weights": [1.0] * 9}), safetensors.numpy.save({"w": np.ones(2)})],
    ids=["csv", "pickle", "safetensors"],
)
def test_foreign_file(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="is not a jgen file"):
        jgen.load(path)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        jgen.load(tmp_path / "absent")
    with pytest.raises(IsADirectoryError):
        jgen.load(tmp_path)


@pytest.mark.parametrize(
    ("entries", "arrays", "message"),
    [
        ({"version": 3}, {}, "format version 3, but this jgen reads up to 2. Upgrade"),
        ({"family": {"name": "this"}}, {}, "the family 'this', which this jgen does not know"),
        ({"family": {"name": "poisson", "link": "log"}}, {}, "the setting 'link'"),
        ({"method": "median"}, {}, "the method 'median'"),
        ({"kind": "forest"}, {}, "the kind 'forest'"),
        ({"temperature": 2}, {}, "the entry 'temperature'"),
        ({}, {"family/gamma": np.float32(1)}, "the array 'family/gamma'"),
        ({"kind": "checkpoint"}, {}, "checkpoint of a fit"),
        ({"kind": "logistic"}, {}, "damaged: it lacks 'weights'"),
        ({"family": {"name": "multinomial"}}, {}, "damaged: The summary is of a Poisson"),
        ({"summary": []}, {}, "damaged"),
        ({}, {"summary/events": np.ones((1, 2), np.float32)}, r"damaged: summary/events cannot be .* \(1, 2\)"),
        ({}, {"summary/events": np.full((2, 2), np.inf, np.float32)}, "damaged: summary/events is not finite"),
        ({}, {"family/alpha": np.float32(-1)}, "damaged: alpha must be positive"),
    ],
)
def test_newer_or_inconsistent_file(path, entries, arrays, message):
    own_arrays, header = storage.read(GOOD)
    storage.write(path, own_arrays | arrays, header | entries)
    with pytest.raises(ValueError, match=message):
        jgen.load(path)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"jgen.Poisson"', '"this"', "holds 'this'. Import the code that registers"),
        ('"jgen.Poisson"', '"this.d"', "holds 'this.d'. Import the code that registers"),
        ('"jgen.Poisson"', '"jgen.Forest"', "the type 'jgen.Forest', which this jgen does not know"),
        ('"beta": ', '"link": ', "the field 'link'"),
        ('"method": "map", ', "", "damaged: it lacks 'method'"),
        ('"array": "family/alpha"', '"array": "absent"', "damaged: it lacks 'absent'"),
        ('"array": "family/alpha"', '"tensor": "family/alpha"', "the record"),
        ('"kind": "classifier"', '"kind": "summary"', "damaged: it holds no summary"),
    ],
)
def test_newer_or_inconsistent_file_of_version_2(path, old, new, message):
    jgen.save(path, jgen.load(GOOD))
    arrays, header = storage.read(path)
    storage.write(path, arrays, json.loads(json.dumps(header).replace(old, new)))
    with pytest.raises(ValueError, match=message):
        jgen.load(path)
    assert "this" not in sys.modules
