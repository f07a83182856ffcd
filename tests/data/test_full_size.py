import pytest

from tests.live import live_service

pytestmark = pytest.mark.reproduction


def test_all_of_cifar10_uploads(shared_data, tmp_path):
    with live_service(tmp_path, dashboard=False) as service:
        dataset = service.client.upload_dataset("cifar", shared_data / "cifar10_jpeg.tar.gz")
    assert dataset.splits == {"train": 50_000, "held_out": 10_000}
    assert list(dataset.labels["class"].classes.values()) == [6000] * 10
    assert dataset.warnings == []
