import gc

import numpy as np
import pytest
import timm
import torch
from torch import nn

from dcorlab.analysis.dependence_maps import Scored, dependence_maps, score_gradients, split_references
from dcorlab.analysis.gradcam import Trace
from dcorlab.base.errors import InputError
from dcorlab.models.backbones import as_backbone, load_backbone
from tests.jobs.oracles import cosine, u_centred, without

SPEC = {
    "kind": "gradcam",
    "dataset": "shapes4",
    "models": ["convnet4:random"] * 2,
    "samples": 48,
    "images": 4,
    "targets": "onehot",
}


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def vit(size=(32, 32)):
    return timm.models.VisionTransformer(size, 8, embed_dim=24, depth=2, num_heads=2, reg_tokens=4)


def swin():
    return timm.models.SwinTransformer(32, embed_dim=8, depths=(1, 1), num_heads=(1, 1), window_size=4)


@pytest.mark.parametrize("weighting", ["gradcam", "hirescam"])
@pytest.mark.parametrize(
    ("build", "size", "given", "layer", "reshape"),
    [
        (lambda: timm.create_model("test_resnet"), (96, 96), None, "layer4", None),
        (lambda: timm.create_model("test_resnet"), (64, 64), "layer2", "layer2", None),
        (vit, (32, 32), None, "blocks.1.norm1", lambda x: x[:, 5:].unflatten(1, (4, 4)).movedim(3, 1)),
        (
            lambda: vit((24, 56)),
            (24, 56),
            None,
            "blocks.1.norm1",
            lambda x: x[:, 5:].unflatten(1, (3, 7)).movedim(3, 1),
        ),
        (swin, (32, 32), None, "norm", lambda x: x.movedim(3, 1)),
    ],
    ids=["cnn", "early layer", "vit with registers", "oblong vit", "swin"],
)
def test_class_maps_match_the_grad_cam_package(build, size, given, layer, reshape, weighting):
    from pytorch_grad_cam import GradCAM, HiResCAM
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    torch.manual_seed(0)
    model, images = build().eval(), noise(3, 3, *size)
    trace = Trace(as_backbone(model), images, given)
    classes = trace.logits.argmax(dim=1)
    ours = torch.stack([found.values for found in trace.class_maps(classes, weighting)])
    assert trace.layer == layer

    with {"gradcam": GradCAM, "hirescam": HiResCAM}[weighting](
        model, [model.get_submodule(layer)], reshape
    ) as cam:
        targets = [ClassifierOutputTarget(index) for index in classes]
        cam(images, targets)
        seen = cam.activations_and_grads
        activations, gradients = seen.activations[0].numpy(), seen.gradients[0].numpy()
        theirs = np.maximum(cam.get_cam_image(images, None, targets, activations, gradients, False), 0)
    assert theirs.max() > 0
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * theirs.max())


@pytest.mark.parametrize("objective", ["covariance", "correlation"])
@pytest.mark.parametrize("partial", [False, True])
def test_score_gradients_match_finite_differences_of_the_plain_formula(objective, partial):
    x, y, targets = (noise(13, 3, seed=seed).double() for seed in range(3))

    def score(query):
        a, t = u_centred(torch.cat([x[:12], query])), u_centred(targets)
        if partial:
            a, t = without(a, u_centred(y)), without(t, u_centred(y))
        return cosine(a, t) if objective == "correlation" else (a * t).sum() / (13 * 10)

    rows = Scored(list("abcdefghijklm"), targets, y if partial else None)
    gradient = score_gradients(x[12:], rows.select([12]), rows.select(np.arange(12)), x[:12], objective)
    steps = 1e-6 * torch.eye(3, dtype=torch.float64)
    np.testing.assert_allclose(
        gradient[0], [(score(x[12:] + h) - score(x[12:] - h)) / 2e-6 for h in steps], atol=1e-7
    )
    # Among the references, an image is not scored against itself.
    torch.testing.assert_close(score_gradients(x[12:], rows.select([12]), rows, x, objective), gradient)


def test_references_are_disjoint_and_balanced():
    codes = np.repeat(np.arange(6), [4, 4, 5, 5, 9, 1])
    first, second = split_references(codes)
    assert sorted([*first, *second]) == list(range(28))
    assert np.abs(np.bincount(codes[first], minlength=6) - np.bincount(codes[second], minlength=6)).max() == 1


def test_frozen_weights_and_an_in_place_relu_give_the_same_map():
    def model(inplace):
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace), nn.Conv2d(4, 4, 3))

    maps = []
    for module in (model(False), model(True).requires_grad_(False)):
        with torch.no_grad():
            trace = Trace(as_backbone(module), noise(2, 3, 9, 9), "0")
        maps.append(trace.signed_maps(trace.embedding, torch.ones(2, 4), "hirescam")[0])
        assert all(parameter.grad is None for parameter in module.parameters())
    assert maps[0].any()
    assert torch.equal(*maps)


def test_100_maps_leak_no_hooks_or_tensors():
    backbone, images = load_backbone("convnet4:random", num_classes=3), noise(1, 3, 16, 16)

    def live_tensors_after(maps):
        for _ in range(maps):
            Trace(backbone, images).class_maps(torch.tensor([0]))
        gc.collect()
        return sum(issubclass(type(thing), torch.Tensor) for thing in gc.get_objects())

    assert live_tensors_after(1) == live_tensors_after(100)
    assert not any(module._forward_hooks for module in backbone.module.modules())
    assert torch.is_grad_enabled()


def test_an_all_zero_map_comes_with_its_cause():
    backbone = as_backbone(vit())
    (found,) = Trace(backbone, noise(1, 3, 32, 32), "blocks.1").class_maps(torch.tensor([0]))
    assert "only the class token" in found.empty_because

    trace, codes = Trace(backbone, noise(1, 3, 32, 32)), np.zeros(16, dtype=int)
    references = Scored([str(row) for row in range(16)], torch.ones(16, 2))
    query = Scored(["query"], torch.ones(1, 2))
    (found,) = dependence_maps(trace, query, references, noise(16, 24), split_references(codes))
    assert "constant" in found.empty_because


def test_a_map_does_not_depend_on_its_batch_mates(run_job):
    together = np.load(run_job({**SPEC, "images": 6}).folder / "maps.npz")
    row = together["x_given_y"].sum(axis=(1, 2)).argmax()
    alone = np.load(run_job({**SPEC, "ids": [str(together["ids"][row])]}).folder / "maps.npz")
    assert alone["x_given_y"].any()
    for name in ("x", "y", "x_given_y"):
        np.testing.assert_allclose(alone[name][0], together[name][row], atol=1e-3 * together[name].max())


def test_the_gallery_shows_the_classes_asked_for_and_marks_unstable_maps(run_job):
    run = run_job({**SPEC, "classes": ["red", "blue"], "label": "color", "min_stability": 1})
    gallery = run.results["maps"]
    assert gallery.columns == ["image", "X", "Y", "X given Y", "X given Y minus X"]
    assert [row.category for row in gallery.rows] == ["red", "red", "blue", "blue"]
    for row in gallery.rows:
        assert [picture.mark for picture in row.pictures] == [None] + ["warning"] * 4
        assert all((run.folder / picture.path).is_file() for picture in row.pictures)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"classes": ["cirlce"]}, "Did you mean 'circle'"),
        ({"layers": ["layer5", None]}, "Did you mean 'layer4'"),
        ({"ids": ["0001"]}, "no image '0001'"),
    ],
)
def test_bad_requests_are_named(run_job, fields, message):
    with pytest.raises(InputError, match=message):
        run_job({**SPEC, **fields})


def test_a_layer_without_positions_is_refused():
    with pytest.raises(InputError, match="neither a feature map nor a grid"):
        Trace(load_backbone("convnet4:random", num_classes=3), noise(1, 3, 16, 16), "fc")
