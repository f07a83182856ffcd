"""Forms: what they offer, what they keep, and what they refuse before a job starts."""

import json

import yaml
from playwright.sync_api import expect

from dcorlab.specs.kinds import KINDS, OFFERED
from examples import service as service_example
from tests.journeys.browser import Visit
from tests.journeys.lab import NETS


def test_every_kind_has_a_form_that_accepts_its_example(visit):
    visit.open("")
    for name, kind in OFFERED.items():
        visit.follow(kind.question)
        assert visit.query == {}, "the last form's tab or open section carried over"
        visit.press("Fill in an example")
        visit.page.get_by_text("Advanced").click()
        expect(visit.page.get_by_text("Device", exact=True)).to_be_visible()
        visit.settle()
        expect(visit.page.get_by_role("button", name="Run", exact=True)).to_be_enabled()
        draft = {"kind": name, **visit.draft}
        assert kind.spec.model_validate(draft) == kind.spec.model_validate({"kind": name, **kind.example})
        if kind.trains:
            visit.tab("curl")


def test_a_form_names_a_mistake_and_shows_the_same_request_in_every_tab(visit):
    page = visit.page
    visit.open_form("compare", dataset="shapes4", models=["resnet18.a1_in1"])
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'resnet18.a1_in1k'?")
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_disabled()

    visit.tab("YAML")
    visit.type("Spec", "models: [unclosed")
    expect(page.get_by_role("alert")).to_contain_text("not valid YAML")
    expect(page.get_by_role("textbox", name="Spec")).to_have_value("models: [unclosed")
    spec = {"kind": "compare", "dataset": "shapes4", "models": ["convnet4:random"], "seed": [1, 2, 3]}
    visit.type("Spec", yaml.safe_dump(spec, sort_keys=False))
    expect(page.get_by_role("button", name="Run 3 jobs")).to_be_enabled()
    visit.tab("curl")
    expect(page.locator("code:visible")).to_contain_text(json.dumps(spec))
    assert visit.TOKEN not in page.content()

    visit.tab("Form")
    visit.type("Samples", "3")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("samples: Input should be greater than or equal to 4")


def test_a_leading_zero_in_the_yaml_tab_is_not_octal(visit):
    visit.open_form("train")
    visit.tab("YAML")
    visit.type("Spec", "{preset: shapes4-baseline, epochs: 010}")
    assert visit.service.client.validate({"kind": "train", **visit.draft})[0]["epochs"] == 10
    visit.tab("Form")
    expect(visit.box("Epochs")).to_have_value("010")


def test_an_example_runs_in_one_click_keeps_its_zoom_and_can_be_cancelled(visit):
    page = visit.page
    visit.open("")
    page.locator(".st-key-card-train").get_by_role("button", name="Run the example").click()
    visit.sees_heading("train: shapes4-adversarial-tuned")
    plot = visit.chart("curve-task_loss")
    box = plot.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 40, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 110, steps=4)
    page.mouse.up()
    handle = plot.element_handle()
    page.wait_for_function("plot => plot.layout.xaxis.autorange === false", arg=handle)
    zoom, points = plot.evaluate("plot => [plot.layout.xaxis.range, plot.data[0].x.length]")
    page.wait_for_function("([plot, points]) => plot.data[0].x.length > points", arg=[handle, points])
    assert plot.evaluate("plot => plot.layout.xaxis.range") == zoom

    visit.press("Cancel")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert visit.service.client.job(visit.query["id"]).state == "cancelled"
    visit.press("Clone and edit")
    visit.sees_heading("Can I train the redundancy away?")
    assert visit.draft == {"preset": "shapes4-adversarial-tuned"}


def test_a_form_shows_the_samples_that_will_run(visit, lab):
    visit.open_form("compare", models=["plane", "bowl"])
    expect(visit.box("Samples")).to_have_value("")
    expect(visit.box("Samples")).to_have_attribute("placeholder", "All")
    # Typed and run in one go, before the page has answered.
    visit.box("Samples").fill("2000")
    visit.button("Run").click()
    visit.sees_heading("compare: plane, bowl")
    assert lab.client.job(visit.query["id"]).spec["samples"] == 2000
    visit.press("Clone and edit")
    expect(visit.box("Samples")).to_have_value("2000")


def test_a_typed_value_outlasts_a_preset_that_agrees_with_it(visit):
    epochs = str(KINDS["train"].spec.presets["shapes4-adversarial"]["epochs"])
    visit.open_form("train", preset="shapes4-adversarial")
    expect(visit.box("Epochs")).to_have_attribute("placeholder", epochs)
    visit.type("Epochs", epochs)
    visit.choose("Preset", "shapes4-baseline")
    assert visit.draft == {"preset": "shapes4-baseline", "epochs": int(epochs)}


def test_labels_classes_layers_and_attributes_are_picked_from_the_real_ones(visit, lab):
    columns = lab.client.dataset("shapes4").labels
    visit.open_form("gradcam", advanced=True, dataset="shapes4", models=NETS[:1])
    assert visit.options("Label") == list(columns)
    assert set(visit.options("Groups")) >= set(columns)
    visit.choose("Label", "color")
    assert visit.options("Classes") == list(columns["color"].classes)
    layers = visit.options(f"Layer of {NETS[0]}")
    assert layers[:2] == lab.client.layers(NETS[0])[:2] != []
    visit.choose(f"Layer of {NETS[0]}", layers[1])
    visit.choose("Models", NETS[1])
    assert visit.draft["layers"] == [layers[1], None]

    visit.open_form("disentangle", preset="shapes4-disentangle")
    assert visit.options("Attributes") == list(columns)


def test_pretrained_models_come_first_and_a_repeated_one_can_be_removed(visit):
    visit.open_form("finetune", preset="shapes4-finetune")
    model = KINDS["finetune"].spec.presets["shapes4-finetune"]["models"][0]
    assert not any(option.endswith(":random") for option in visit.options("Models"))
    visit.page.get_by_role("button", name=f"Remove {model} (copy 2)").click()
    visit.settle()
    assert visit.draft["models"] == [model]
    visit.choose("Models", f"{model} (copy 2)")
    assert visit.draft["models"] == [model, model]


def test_a_sweep_varies_the_preset_and_the_game(visit):
    visit.open_form("train", preset="shapes4-adversarial")
    visit.choose("Sweep over", "Adversarial loss")
    visit.choose("Adversarial loss", "standardized")
    visit.choose("Sweep over", "Preset")
    visit.choose("Preset", "shapes4-baseline")
    expect(visit.button("Run 4 jobs")).to_be_enabled()
    assert visit.draft == {
        "preset": ["shapes4-adversarial", "shapes4-baseline"],
        "game": ["margin", "standardized"],
    }


def test_several_measures_are_one_job_and_mismatched_rows_are_none(visit, lab):
    visit.open_form("compare", models=["plane", "bowl"])
    visit.choose("Measure", "linear CKA")
    assert visit.draft["measure"] == ["dcor", "cka_linear"]
    expect(visit.button("Run")).to_be_enabled()
    visit.choose("Models", "short (embeddings)")
    expect(visit.page.get_by_role("alert")).to_contain_text("150")
    expect(visit.button("Run")).to_be_disabled()


def test_the_service_example_ends_with_a_correlation_matrix(service):
    pearson = service_example.main(service.url, Visit.TOKEN).to_numpy()
    assert pearson.shape == (64, 64)
    assert (pearson.diagonal() == 1).all()
