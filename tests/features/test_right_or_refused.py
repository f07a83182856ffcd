"""Users' own modules: each is read as its own output says, or refused with the argument that settles it."""

import io
from collections import namedtuple

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_sequence
from torch.testing import assert_close
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler

from dcorlab.base.errors import InputError
from dcorlab.features.extraction import extract_features, extract_together
from tests.models.saving import TEXTS, save_bert, token_means, tokenizer


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Net(nn.Module):
    """`call(self, x)` is the forward pass, and the keywords are the parts."""

    def __init__(self, call, **parts):
        super().__init__()
        self.call = call
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.call(self, x)


def read(model, batch, layer="embedding", pooling="auto", **options):
    return extract_features(model, [batch], [layer], pooling, **options)[layer]


class Reviewer(nn.Module):
    """It honours the mask nowhere, so padding reaches the backward half of its LSTM."""

    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(20, 4), nn.LSTM(4, 3, batch_first=True, bidirectional=True)

    def forward(self, input_ids, attention_mask=None):
        return self.lstm(self.words(input_ids))[0]


def sentences(side="right"):
    each = [torch.randint(1, 20, (length,)) for length in (2, 7, 4, 4, 9)]
    return each, pad_sequence(each, batch_first=True, padding_side=side)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("layer", ["words", "lstm"])
@pytest.mark.parametrize(
    ("pooling", "oracle"),
    [
        ("mean", lambda h: h.mean(1)),
        ("max", lambda h: h.amax(1)),
        ("last", lambda h: h[:, -1]),
        (lambda h: h.std(1), lambda h: h.std(1)),
        (lambda h, real: (h * real[..., None]).sum(1), lambda h: h.sum(1)),
    ],
)
def test_padding_changes_nothing(side, layer, pooling, oracle):
    model, (each, ids) = Reviewer(), sentences(side)
    run = model.words if layer == "words" else model
    batch = {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": torch.arange(5)}
    assert_close(read(model, batch, layer, pooling), torch.cat([oracle(run(one[None])) for one in each]))


def test_padding_that_first_appears_in_a_later_batch():
    model, (each, ids) = Reviewer(), sentences()
    found = extract_features(model, [ids[2:4, :4], ids], ["lstm"], mask=lambda batch: batch > 0)["lstm"]
    assert_close(found[2:], torch.cat([model(one[None]).mean(1) for one in each]))


def test_forward_and_mask_serve_any_batch_and_torchs_encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model = nn.ModuleDict({"words": nn.Embedding(20, 8), "encoder": nn.TransformerEncoder(layer, 2)}).eval()
    each, ids = sentences()
    found = extract_features(
        model,
        [namedtuple("Review", "stars ids")(torch.arange(5), ids)],
        forward=lambda net, batch: net.encoder(net.words(batch.ids), src_key_padding_mask=batch.ids == 0),
        mask=lambda batch: batch.ids > 0,
    )
    assert list(found) == ["encoder.layers.0", "encoder.layers.1"]
    assert_close(
        found["encoder.layers.1"], torch.cat([model.encoder(model.words(s[None])).mean(1) for s in each])
    )


def test_a_batch_may_be_strings_or_a_list_of_samples():
    bag, texts = nn.Embedding(256, 4), ["one", "three", "eleven", "a"]
    each = [torch.tensor(list(text.encode())) for text in texts]
    expected = torch.stack([bag(ids).mean(0) for ids in each])
    assert_close(
        read(bag, each, forward=lambda net, batch: torch.stack([net(ids).mean(0) for ids in batch])), expected
    )
    found = read(
        bag, texts, forward=lambda net, batch: torch.stack([net(each[texts.index(t)]).mean(0) for t in batch])
    )
    assert_close(found, expected)


def test_a_forward_that_pads_for_itself():
    model, (each, _) = Reviewer(), sentences()

    def pad(names):
        return pad_sequence([each[int(name)] for name in names], batch_first=True)

    found = read(
        model, list("01234"), forward=lambda net, names: net(pad(names)), mask=lambda names: pad(names) > 0
    )
    assert_close(found, torch.cat([model(one[None]).mean(1) for one in each]))


def test_padding_tokens_without_a_mask_are_refused():
    model, (each, ids) = Reviewer(), sentences()
    model.config = namedtuple("Config", "pad_token_id")(0)
    with pytest.raises(InputError, match="no mask"):
        read(model, ids)
    assert_close(read(model, each[1][None]), model(each[1][None]).mean(1))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_traced_model_gives_its_output():
    model, inputs = nn.Linear(4, 3), torch.randn(5, 4)
    assert_close(
        read(torch.jit.trace(model, inputs), {"image": inputs, "label": torch.arange(5)}), model(inputs)
    )


def test_a_mapping_reaches_a_model_that_takes_it_whole():
    model = Net(lambda net, x: net.linear(x["left"] - x["right"]), linear=nn.Linear(4, 2))
    batch = {"left": torch.randn(5, 4), "right": torch.randn(5, 4)}
    assert_close(read(model, batch), model(batch))


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (lambda ids: (ids, (ids > 0).long()), {}, "would get no mask"),
        (lambda ids: ids, {"mask": lambda ids: ids == 0}, "no real position"),
        (lambda ids: ids, {"mask": lambda ids: ids > 0, "pooling": "flatten"}, "differing sizes"),
        (lambda ids: ids, {"mask": lambda ids: ids[:, :5] > 0}, "mask has 5 positions"),
        (lambda ids: "text", {}, "'forward'"),
    ],
)
def test_a_mask_that_cannot_be_honoured_is_refused(batch, options, message):
    with pytest.raises(InputError, match=message):
        read(Reviewer(), batch(sentences()[1]), **options)


def mixes_tokens(net, x):
    x = net.first(x)
    return net.second(x.transpose(1, 2)).transpose(1, 2) + x


# Every axis is as long as every other, so no shape can tell them apart.
AXES = {
    "channels last": (
        lambda n, x: n.first(x).permute(0, 2, 3, 1).contiguous(),
        nn.Conv2d(6, 6, 1),
        4,
        (1, 2),
    ),
    "back to channels first": (
        lambda n, x: n.first(x.movedim(1, 3)).movedim(3, 1).relu(),
        nn.Linear(6, 6),
        4,
        (2, 3),
    ),
    "time last": (lambda n, x: n.first(x).relu(), nn.Conv1d(6, 6, 1), 3, (2,)),
    "convolved, then normed": (lambda n, x: n.norm(n.first(x).mT), nn.Conv1d(6, 6, 1), 3, (1,)),
    "pooled, then turned": (lambda n, x: n.first(x).mean(2, keepdim=True).mT, nn.Conv1d(6, 6, 1), 3, (1,)),
    "video": (lambda n, x: n.first(x), nn.Conv3d(6, 6, 1), 5, (2, 3, 4)),
    "frames": (
        lambda n, x: n.first(x.flatten(0, 1)).unflatten(0, (len(x), 6)),
        nn.Conv2d(6, 6, 1),
        5,
        (1, 3, 4),
    ),
    "blocks of tokens": (lambda n, x: n.first(x), nn.Linear(6, 6), 4, (1, 2)),
    "mixed tokens": (mixes_tokens, nn.Linear(6, 6), 3, (1,)),
}


@pytest.mark.parametrize("case", AXES)
def test_axes_follow_what_the_layers_declare(case):
    call, first, ndim, positions = AXES[case]
    model, inputs = (
        Net(call, first=first, second=nn.Linear(6, 6), norm=nn.LayerNorm(6)),
        torch.randn([6] * ndim),
    )
    assert_close(read(model, inputs), model(inputs).mean(positions))


@pytest.mark.parametrize("length", [2, 5, 7])
@pytest.mark.parametrize("layer", [nn.GRU(4, 4), nn.TransformerEncoderLayer(4, 2, 4).eval()])
def test_a_layer_with_time_first(layer, length):
    inputs = torch.randn(5, length, 4)
    output = layer(inputs.transpose(0, 1))
    expected = (output[0] if isinstance(output, tuple) else output).mean(0)
    assert_close(
        read(Net(lambda net, x: net.layer(x.transpose(0, 1)), layer=layer), inputs, "layer"), expected
    )
    assert_close(read(layer, inputs.transpose(0, 1), forward=lambda net, x: net(x)), expected)
    with pytest.raises(InputError, match=r"'forward'|batch_first"):
        read(layer, inputs)


def test_axes_that_nothing_declares_are_asked_for():
    inputs = torch.randn(5, 4, 6, 3)
    with pytest.raises(InputError, match="'axes'"):
        read(nn.Tanh(), inputs)
    assert_close(read(nn.Tanh(), inputs, axes="NHWC"), inputs.tanh().mean((1, 2)))
    assert_close(read(nn.Tanh(), inputs, pooling="flatten"), inputs.tanh().flatten(1))


def test_windows_need_a_pooling_function():
    model = Net(lambda net, x: net.attend(x.view(-1, 2, 4)).view(len(x), 6, 4), attend=nn.Linear(4, 4))
    inputs = torch.randn(5, 6, 4)
    with pytest.raises(InputError, match="'pooling' function"):
        read(model, inputs, "attend")
    assert_close(read(model, inputs, "attend", lambda h: h.view(-1, 6, 4).mean(1)), model(inputs).mean(1))


def test_a_class_token_counts_only_once_it_is_there():
    def call(net, x):
        return net.late(torch.cat([net.early(x), net.cls_token.expand(len(x), 1, 4)][::order], dim=1))

    parts = {
        "early": nn.Linear(4, 4),
        "late": nn.Linear(4, 4),
        "cls_token": nn.Parameter(torch.ones(1, 1, 4)),
    }
    model, inputs, order = Net(call, **parts), torch.randn(5, 8, 4), -1
    assert_close(read(model, inputs, "early"), model.early(inputs).mean(1))
    assert_close(read(model, inputs, "late", "mean"), model(inputs)[:, 1:].mean(1))
    order = 1
    with pytest.raises(InputError, match="class token first"):
        read(model, inputs, "late")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Net(lambda _, x: nn.functional.dropout(x, 0.1, training=True)), "at random"),
        (nn.BatchNorm1d(16, track_running_stats=False), "batch statistics"),
        (Net(lambda _, x: x.cumsum(0)), "first axis"),
    ],
)
@pytest.mark.parametrize("size", [2, 9])
def test_the_self_check_names_the_cause(model, cause, size):
    with pytest.raises(InputError, match=cause):
        read(model, torch.randn(size, 16))


def test_models_that_need_one_memory_order_or_one_batch_size():
    convolutions = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3))
    images = torch.randn(6, 3, 8, 8)
    for call in (lambda net, x: net.body(x).view(len(x), -1), lambda net, x: net.body(x).reshape(6, 64)):
        model = Net(call, body=convolutions)
        assert_close(read(model, images), model(images))


def test_a_models_weights_keep_their_memory_even_after_an_error():
    model, images = timm.create_model("test_resnet"), torch.randn(9, 3, 224, 224)
    before = [(each.data_ptr(), each.stride()) for each in model.parameters()]
    found = read(model, images)
    with pytest.raises(RuntimeError):
        extract_features(model, [images[:3, :, :32, :32], images[:, :2]])
    assert [(each.data_ptr(), each.stride()) for each in model.parameters()] == before
    assert model.training
    assert_close(found, model.eval().forward_features(images).mean((2, 3)), rtol=0, atol=1e-5)


def test_precision_is_stated_and_close():
    model, images = timm.create_model("test_resnet").eval(), torch.randn(4, 3, 32, 40)
    exact, rounded = (
        extract_features(model, [images], ["embedding"], precision=p) for p in ("float32", "bfloat16")
    )
    assert exact.facts == {
        "input size": "3 × 32 × 40",
        "embedding": "the input of the classifier",
        "precision": "float32",
        "pooling": "the model's own",
    }
    assert rounded.facts["precision"] == "bfloat16"
    assert 0 < (rounded["embedding"] - exact["embedding"]).norm() < 0.02 * exact["embedding"].norm()
    assert_close(read(model.double(), images).float(), exact["embedding"])
    with pytest.raises(InputError, match="needs a GPU"):
        read(model, images, precision="float16")


def test_features_save_as_a_plain_mapping():
    features, file = extract_features(nn.Linear(4, 2), [torch.randn(5, 4)]), io.BytesIO()
    torch.save(features, file)
    assert_close(torch.load(io.BytesIO(file.getvalue()), weights_only=True), dict(features))


def test_wrappers_and_compiled_parts_read_as_the_bare_model(tmp_path):
    model, inputs = (
        nn.Sequential(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Linear(4, 2)),
        torch.randn(5, 4),
    )
    expected = model[0][0](inputs)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", world_size=1, rank=0)
    try:
        wrapped = torch.compile(nn.parallel.DistributedDataParallel(model), backend="eager")
        for name in ("0.0", "_orig_mod.module.0.0"):
            assert_close(read(wrapped, inputs, name), expected)
    finally:
        torch.distributed.destroy_process_group()
    model[0].compile(backend="eager")
    model(inputs)
    assert_close(read(model, inputs, "0.0"), expected)


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_convnext", "test_efficientnet", "test_vit", "test_mambaout"]
)
def test_a_feature_pyramid_has_the_blocks_of_the_whole_model(name):
    models = []
    for features_only in (False, True):
        torch.manual_seed(0)
        models.append(timm.create_model(name, features_only=features_only).eval())
    whole, pyramid = models
    for own, shared in zip(pyramid.parameters(), whole.parameters(), strict=False):
        own.copy_(shared)
    images = torch.randn(2, 3, 160, 160)
    assert_close(dict(extract_features(pyramid, [images])), dict(extract_features(whole, [images])))
    positions = (1, 2) if name == "test_mambaout" else (2, 3)
    assert_close(read(pyramid, images), pyramid(images)[-1].mean(positions))


class Reshuffled(IterableDataset):
    rows = torch.arange(64.0).view(16, 4)

    def __iter__(self):
        return iter(self.rows[torch.randperm(16)])


@pytest.mark.parametrize(
    "loader",
    [
        DataLoader(Reshuffled(), 4),
        DataLoader(Reshuffled.rows, batch_sampler=BatchSampler(RandomSampler(range(16)), 4, False)),
        DataLoader(
            Reshuffled.rows, 4, sampler=type("Own", (), {"__iter__": lambda _: iter(torch.randperm(16))})()
        ),
    ],
)
def test_a_changing_order_is_read_once_or_refused(loader):
    model = nn.Linear(4, 3)
    first, second = extract_together([model, model], [loader])
    assert torch.equal(first["embedding"], second["embedding"])
    with pytest.raises(InputError, match="shuffle"):
        extract_features(model, loader)
    with pytest.raises(InputError, match="shuffle"):
        extract_together([model, model], [[Reshuffled.rows], loader])


@pytest.mark.parametrize("pooling", ["mean", "last"])
@pytest.mark.parametrize("packed_by", ["the loader", "the model", "the model, sorted"])
def test_packed_sequences(packed_by, pooling):
    lengths = [7, 5, 4, 2] if "sorted" in packed_by else [4, 7, 2, 5]
    each, rnn = [torch.randn(length, 4) for length in lengths], nn.LSTM(4, 3, bidirectional=True)
    if packed_by == "the loader":
        model, batch = Net(lambda net, x: net.rnn(x), rnn=rnn), (pack_sequence(each, False), torch.arange(4))
    else:
        batch = {"values": pad_sequence(each, batch_first=True), "lengths": torch.tensor(lengths)}
        is_sorted = "sorted" in packed_by
        model = Net(lambda net, x: net.rnn(pack_padded_sequence(*x.values(), True, is_sorted)), rnn=rnn)
    expected = torch.stack([rnn(one)[0].mean(0) if pooling == "mean" else rnn(one)[0][-1] for one in each])
    for layer in "rnn", "embedding":
        assert_close(read(model, batch, layer, pooling), expected)


@pytest.mark.filterwarnings("ignore:.*(quantiz|TypedStorage)")
def test_a_dynamically_quantized_model_reads_each_sample_alone_at_the_same_layers(tmp_path):
    model = save_bert(tmp_path)
    small = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    batch = tokenizer()(TEXTS, padding=True, return_tensors="pt")
    assert list(extract_features(small, [batch])) == list(extract_features(model, [batch]))
    assert_close(read(small, batch), token_means(small))


@pytest.mark.filterwarnings("ignore:.*(quantiz|TypedStorage|reduce_range|observer)")
def test_a_statically_quantized_model():
    model, images = torchvision.models.quantization.resnet18(quantize=True), torch.rand(3, 3, 32, 32)
    expected = model.layer1[0](model.maxpool(model.conv1(model.quant(images)))).dequantize().mean((2, 3))
    found = extract_features(model, [images])
    assert len(found) == 8
    assert_close(found["layer1.0"], expected)
