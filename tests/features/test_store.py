"""The store serves an entry only if it is whole, and was made from the same inputs."""

import pytest
import torch

from dcorlab.features.store import FeatureStore

VALUES = torch.arange(1.0, 601).view(20, 30)
DAMAGE = {
    "zeroed values": lambda data: data[:-400] + bytes(400),
    "one bit": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "cut short": lambda data: data[:-4],
    "another record": lambda data: data.replace(b"mean", b"last"),
    "another shape": lambda data: data.replace(b"[20,30]", b"[30,20]"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_not_served(damage, tmp_path):
    store = FeatureStore(tmp_path)
    store.put(VALUES, "key", record={"pooling": "mean"})
    assert torch.equal(store.get("key"), VALUES)
    store.file("key").write_bytes(DAMAGE[damage](store.file("key").read_bytes()))
    assert store.get("key") is None
    assert store.get_record("key") is None


def test_an_entry_may_be_a_record_alone(tmp_path):
    FeatureStore(tmp_path).put(None, "key", record={"blocks": ["a"]})
    assert FeatureStore(tmp_path).get_record("key") == {"blocks": ["a"]}
