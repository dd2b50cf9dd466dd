"""What is stored loads as it was written, or is named as damaged."""

import dataclasses
import errno

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

from rankcore.io import files, records, tensor_files

PARAMS = {"layer": {"kernel": np.ones((40, 40), "f4"), "bias": np.ones(4, ml_dtypes.bfloat16)}}
FILES = ["vectors.npy", "ids.parquet", "last.safetensors", records.MANIFEST]


@dataclasses.dataclass
class Index:
    vectors: np.ndarray
    ids: pa.Array
    size: int


@pytest.fixture
def folder(tmp_path):
    folder = files.Path(tmp_path)
    tensor_files.save_params(folder / "last.safetensors", PARAMS)
    records.save(folder, Index(np.ones((50, 8), "f4"), pa.array(list("abc")), 50))
    return folder


def load(folder):
    return records.load(folder, Index), tensor_files.load_params(folder / "last.safetensors")


def zeroed(path):
    content = path.read_bytes()
    if path.suffix == ".json":
        path.write_bytes(content.replace(b"50", b"10"))
    else:
        middle = len(content) // 2
        path.write_bytes(content[:middle] + bytes(16) + content[middle + 16 :])


def truncated(path):
    path.write_bytes(path.read_bytes()[:-9])


def removed(path):
    path.unlink()


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", [zeroed, truncated, removed])
def test_damage_is_noticed_and_named(folder, damage, name):
    assert records.sound(folder)
    damage(folder / name)
    assert not records.sound(folder)
    with pytest.raises(files.Damaged, match=f"{name} is missing or damaged"):
        load(folder)


@pytest.mark.parametrize("name", FILES)
def test_files_without_checksums_load_and_are_sound_until_they_do_not_open(folder, name):
    (folder / records.CHECKSUMS).unlink()
    tensor_files.write(folder / "last.safetensors", {"a/b": np.ones(9)}, format="flax")
    index, params = load(folder)
    assert (index.vectors.sum(), params["a"]["b"].sum(), records.sound(folder)) == (400, 9, True)
    truncated(folder / name)
    assert not records.sound(folder)


@pytest.mark.parametrize(
    "error", [MemoryError(), SystemError(), OSError(errno.EIO, "Input/output error")]
)
def test_a_passing_fault_is_not_damage(folder, monkeypatch, error):
    def failing(blocks):
        raise error

    monkeypatch.setattr(files, "checksum_of", failing)
    for read in (records.sound, load):
        with pytest.raises(type(error)):
            read(folder)
