"""Messages for failures, and the estimate of the time left."""

from pathlib import Path

import pytest
import torch

from dcorlab.base.errors import InputError
from dcorlab.base.failures import explain, name_fault


class Unreadable(torch.utils.data.Dataset):
    def __init__(self, error):
        self.error = error

    def __len__(self):
        return 1

    def __getitem__(self, index):
        raise self.error


def raised_by_a_loader(error):
    batches = iter(torch.utils.data.DataLoader(Unreadable(error), num_workers=1))
    with pytest.raises(type(error), match="Traceback") as raised:
        next(batches)
    next(batches, None)  # ends its process, which a later garbage collection would wait for in vain
    return raised.value


def test_an_error_from_a_data_loader_loses_its_traceback():
    assert explain(raised_by_a_loader(InputError("Cannot read cat.jpg."))) == "Cannot read cat.jpg."
    fault = raised_by_a_loader(IndexError("off by one"))
    assert (explain(fault), name_fault(fault)) == (None, "Unexpected IndexError: off by one.")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_recognised_in_torchs_own_words():
    with pytest.raises(RuntimeError) as raised:
        torch.save({"weights": torch.zeros(100_000)}, "/dev/full")
    assert explain(raised.value).startswith("The disk is full.")
