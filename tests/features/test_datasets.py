from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from dcorlab.data.images.shapes4 import shapes4
from dcorlab.features.datasets import dataset_features, prepared
from dcorlab.features.reader import in_order
from dcorlab.models.backbones import load_backbone


@pytest.fixture(scope="module")
def samples():
    return shapes4("shapes4").select(range(22))


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_processes_that_feed_a_gpu_keep_the_order(samples):
    backbone = load_backbone("convnet4:random")
    on_a_gpu = SimpleNamespace(preparer=backbone.preparer, device=torch.device("cuda"))
    found = torch.cat([batch.args[0] for batch in prepared(on_a_gpu, samples, in_order(22, 4))])
    assert torch.equal(found, torch.stack([backbone.preprocessing(samples.image(row)) for row in range(22)]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("precision", "within"), [("float32", 1e-5), ("float16", 1e-2), ("bfloat16", 5e-2)])
def test_a_gpu_gives_the_features_of_a_cpu(samples, precision, within):
    backbone, reading = load_backbone("convnet4:random"), ("embedding", "auto")
    expected = dataset_features(backbone, samples, [reading])[reading]
    backbone.module.cuda()
    found = dataset_features(backbone, samples, [reading], batch_size=4, precision=precision)[reading]
    assert_close(found, expected, rtol=0, atol=within * expected.abs().max().item())
