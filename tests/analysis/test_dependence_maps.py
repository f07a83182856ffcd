import gc
from io import BytesIO

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from dcorlab.analysis.dependence_maps import dependence_maps
from dcorlab.analysis.dependence_maps.scores import Scored, score_gradients, scored_maps, split_references
from dcorlab.analysis.gradcam import LayerTrace
from dcorlab.base.errors import InputError
from dcorlab.data.images.shapes4 import shapes4
from dcorlab.features.extraction import extract_features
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
    trace = LayerTrace(as_backbone(model), images, given)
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
            trace = LayerTrace(as_backbone(module), noise(2, 3, 9, 9), "0")
        maps.append(trace.signed_maps(trace.embedding, torch.ones(2, 4), "hirescam")[0])
        assert all(parameter.grad is None for parameter in module.parameters())
    assert maps[0].any()
    assert torch.equal(*maps)


def test_maps_leak_no_hooks_or_tensors():
    backbone, images = load_backbone("convnet4:random", num_classes=3), noise(1, 3, 16, 16)

    def live_tensors_after(maps):
        for _ in range(maps):
            LayerTrace(backbone, images).class_maps(torch.tensor([0]))
        gc.collect()
        return sum(issubclass(type(thing), torch.Tensor) for thing in gc.get_objects())

    assert live_tensors_after(1) == live_tensors_after(20)
    assert not any(module._forward_hooks for module in backbone.module.modules())
    assert torch.is_grad_enabled()


def test_an_all_zero_map_comes_with_its_cause():
    backbone = as_backbone(vit())
    trace, codes = LayerTrace(backbone, noise(1, 3, 32, 32)), np.zeros(16, dtype=int)
    references = Scored([str(row) for row in range(16)], torch.ones(16, 2))
    query = Scored(["query"], torch.ones(1, 2))
    (found,) = scored_maps(trace, query, references, noise(16, 24), split_references(codes))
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
    x, y = "convnet4:random", "convnet4:random (2)"
    assert gallery.columns == ["image", x, y, f"{x}, with {y} removed", f"change when {y} is removed"]
    assert run.results["images"].columns == ["id", "class", *gallery.columns[1:4]]
    assert [row.category for row in gallery.rows] == ["red", "red", "blue", "blue"]
    for row in gallery.rows:
        assert [picture.mark for picture in row.pictures] == [None] + ["warning"] * 4
        assert {picture.plain for picture in row.pictures[1:]} == {row.pictures[0].path}
        assert {Image.open(run.folder / picture.path).size for picture in row.pictures} == {(448, 448)}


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
        LayerTrace(load_backbone("convnet4:random", num_classes=3), noise(1, 3, 16, 16), "fc")


def values_of(report):
    return np.load(BytesIO(report.files["maps.npz"]))


def plain_net(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def test_the_function_gives_the_maps_of_its_job(run_job, tmp_path):
    drawn = shapes4("shapes4").sample(24, 0)
    for row in range(24):
        (folder := tmp_path / drawn.column().class_of(row)).mkdir(exist_ok=True)
        drawn.image(row).save(folder / f"{row:02d}.png")
    files = sorted(tmp_path.glob("*/*.png"))
    job = run_job({**SPEC, "dataset": str(tmp_path), "samples": 20, "images": 2})
    x, y = (load_backbone("convnet4:random", seed=seed).module for seed in (0, 1))
    pictures, labels = [Image.open(file) for file in files], [file.parent.name for file in files]
    report = dependence_maps(x, pictures, labels, y, explain=2, samples=20)
    assert (report.summary.keys(), report.results.keys()) == (job.summary.keys(), job.results.keys())
    expected = np.load(job.folder / "maps.npz")
    for name in ("x", "y", "x_given_y"):
        np.testing.assert_allclose(values_of(report)[name], expected[name], atol=1e-3 * expected[name].max())


@pytest.mark.parametrize("copies", ["none", "named", "found"])
def test_a_plain_modules_map_is_the_plain_formulas(copies):
    """With copies, every image comes twice, and that changes nothing."""
    net, images, codes = plain_net().double(), noise(20, 3, 8, 8).double(), np.arange(20) % 2
    activations = net[:2](images).detach()
    features, steps = activations.mean(dim=(2, 3)), 1e-6 * torch.eye(6)

    def gradient(half):
        rows = [row for row in half if row != 5]
        targets = u_centred(np.eye(2)[codes[[*rows, 5]]]) / ((len(rows) + 1) * (len(rows) - 2))
        up, down = (
            np.array(
                [
                    (u_centred(torch.cat([features[rows], features[5] + h[None]])) * targets).sum()
                    for h in moves
                ]
            )
            for moves in (steps, -steps)
        )
        return (up - down) / 2e-6

    weights = np.mean([gradient(half) for half in split_references(codes)], axis=0) / 36
    expected = np.maximum(np.einsum("c,chw->hw", weights, activations[5].numpy()), 0)
    rows = np.arange(20 if copies == "none" else 40) % 20
    groups = rows if copies == "named" else None
    report = dependence_maps(net, images[rows], codes[rows], groups=groups, ids=[5], layers="1")
    np.testing.assert_allclose(values_of(report)["x"][0], expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("family", ["ResNet", "Swin"])
def test_a_transformers_classifier_is_mapped_where_its_pooling_reads(family):
    import transformers

    sizes = {
        "ResNet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        # 16 pooled channels could pass for a grid of patches.
        "Swin": {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4},
    }
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**sizes[family])
    model, images = (
        getattr(transformers, f"{family}ForImageClassification")(config).eval(),
        noise(8, 3, 32, 32),
    )
    found = values_of(dependence_maps(model, images, [0, 1] * 4, explain=8))
    assert found["x"].shape == (8, 4, 4) and found["x"].any()

    images = images[found["ids"].astype(int)]
    with torch.no_grad():
        last, head = model.base_model(images).last_hidden_state, list(model.classifier.modules())[-1]
        last = last if family == "ResNet" else last.transpose(1, 2).unflatten(2, (4, 4))
        weights = head.weight[model(images).logits.argmax(dim=1)]
        expected = torch.einsum("nc,nchw->nhw", weights, last).clamp(min=0) / 16
    np.testing.assert_allclose(found["x_class_logit"], expected, atol=1e-4 * expected.max())


def test_the_references_gain_classmates_of_a_class_that_the_draw_missed():
    images, codes = noise(160, 3, 5, 5), np.arange(160) // 5
    reports = [dependence_maps(plain_net(), images, codes, samples=10, classes=[code]) for code in range(3)]
    sizes = {report.results["maps"].method["references"] for report in reports}
    assert sizes - {"5 and 5 images"} == {"7 and 7 images"}
    assert not any("of their class" in warning for report in reports for warning in report.warnings)


def test_inference_mode_gives_the_same_maps():
    def maps():
        net = nn.Sequential(*plain_net(), nn.BatchNorm1d(6), nn.Linear(6, 4))
        return values_of(dependence_maps(net, noise(8, 3, 9, 9), [0, 1] * 4, given=noise(8, 2)))["x_given_y"]

    with torch.inference_mode():
        found = maps()
    assert found.any()
    np.testing.assert_array_equal(found, maps())


def test_other_forms_of_the_arguments_give_the_same_maps():
    net, other, codes = plain_net(), plain_net(1), torch.arange(16) % 4
    pixels = torch.randint(256, (16, 3, 9, 9), dtype=torch.uint8)
    pictures = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in pixels]
    features = extract_features(other, [pixels / 255], ["embedding"])
    expected = values_of(dependence_maps(net, pixels / 255, codes, other, explain=3))["x_given_y"]
    assert expected.any() and net.training
    for images, targets, given in [
        (pictures, ["abcd"[code] for code in codes], features),
        (pixels, torch.eye(4)[codes], features["embedding"].numpy()),
    ]:
        found = values_of(dependence_maps(net, images, targets, given, explain=3))
        np.testing.assert_allclose(found["x_given_y"], expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize(
    ("names", "captions"),
    [
        (["dog"], ["not dog", "dog"]),
        (["cat", "dog"], ["cat", "dog"]),
        (None, ["predicted: class 0", "predicted: class 1"]),
    ],
)
def test_a_lone_logit_is_negated_for_negatives(names, captions):
    net, images = load_backbone("convnet4:random", num_classes=1).module, noise(8, 3, 32, 32)
    net.pretrained_cfg["label_names"] = names
    with torch.no_grad():
        images = images[net(images).flatten().argsort()]
        net.fc.bias -= net(images).mean()
        evidence = torch.einsum("c,nchw->nhw", net.fc.weight[0], net.forward_features(images))
    report = dependence_maps(net, images, ["cat"] * 4 + ["dog"] * 4, ids=[0, 7])
    assert [
        row.pictures[-1].caption.partition("All zero")[0] or None for row in report.results["maps"].rows
    ] == captions
    expected = torch.stack([-evidence[0], evidence[7]]).clamp(min=0) / evidence[0].numel()
    np.testing.assert_allclose(values_of(report)["x_class_logit"], expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "resnet18"}, "must be a torch module"),
        ({"images": noise(8, 9, 9, 3)}, r"\[n, channels, height, width\]"),
        ({"images": [Image.new("RGB", (9, 9 + row)) for row in range(8)]}, "Pass a 'transform'"),
        ({"model": timm.models.Hiera(embed_dim=4, stages=(1, 1, 1, 1))}, "reorders its patches"),
        ({"model": vit(), "images": noise(8, 3, 32, 32), "layers": "blocks.1"}, "only the class token"),
        ({"objective": "covarience"}, "Did you mean 'covariance'"),
        ({"labels": [0, 1] * 4}, "classes already"),
        ({"targets": [0, 1]}, "targets has 2 rows"),
        ({"targets": [1] * 8}, "the same for every image"),
        ({"given": np.eye(5)}, "has 5 rows, but images has 8"),
        ({"groups": [0, 1] * 4}, "need 8 groups"),
    ],
)
def test_bad_calls_are_named(change, message):
    with pytest.raises(InputError, match=message):
        dependence_maps(
            **{"model": plain_net(), "images": noise(8, 3, 9, 9), "targets": [0, 1] * 4, **change}
        )
