"""Pickles are read as data, and never run."""

import os
import pickle
from collections import defaultdict

import numpy as np
import pytest
from making import noise

from datamodules.sources.unpickle import load_pickle
from datamodules.system.errors import UserError


@pytest.mark.parametrize("protocol", range(6))
def test_pickles_of_arrays_and_containers_are_read(tmp_path, protocol):
    array = np.asfortranarray(np.arange(600, dtype=">i2").reshape(20, 30))
    saved = {"array": array, "rest": defaultdict(list, a=[np.int64(3), "é", 1.5])}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(saved, protocol))
    content = load_pickle(tmp_path / "a.pkl")
    np.testing.assert_array_equal(content["array"], array)
    assert content["rest"] == {"a": [3, "é", 1.5]}


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_pickled_code_is_not_run_and_bad_pickles_are_named(tmp_path):
    contents = {
        "only arrays and plain containers": pickle.dumps(MakesFolder(tmp_path / "made")),
        "web page": b"<!DOCTYPE html><p>Quota exceeded",
        "cannot be read": pickle.dumps(noise(0, 64))[:900],
        "empty": b"",
    }
    for cause, content in contents.items():
        (tmp_path / "a.pkl").write_bytes(content)
        with pytest.raises(UserError, match=cause):
            load_pickle(tmp_path / "a.pkl")
    assert not (tmp_path / "made").exists()
