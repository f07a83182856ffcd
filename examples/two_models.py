# %% [markdown]
# # From two models to a figure for a paper
#
# No service is needed. Run it as a script, or cell by cell in Jupyter or an editor. It downloads two ResNets.
#
#     python examples/two_models.py [FOLDER OF CLASS FOLDERS]

# %%
import sys
from pathlib import Path

import timm
import torch
from torchvision.datasets import ImageFolder

import dcorlab

OUT = Path("figures")
NAMES = ["resnet18.a1_in1k", "resnet50.a1_in1k"]

# %% [markdown]
# ## The samples
# Any loader will do, as long as it keeps its order. With no folder of your own, this draws one.

# %%
if len(sys.argv) > 1 and Path(sys.argv[1]).is_dir():
    folder = Path(sys.argv[1])
else:
    from dcorlab.data.images.shapes4 import shapes4

    folder, drawn = OUT / "shapes", shapes4().sample(100, seed=0)
    for index in range(len(drawn)):
        file = folder / str(drawn.column("shape").class_of(index)) / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        drawn.image(index).save(file)

# %% [markdown]
# ## Each model's features
# Every model gets its own preprocessing. The result maps each layer to an [n, d] tensor.

# %%
features = []
for name in NAMES:
    model = timm.create_model(name, pretrained=True)
    pictures = ImageFolder(folder, timm.data.create_transform(**timm.data.resolve_model_data_config(model)))
    loader = torch.utils.data.DataLoader(pictures, batch_size=32)
    features.append(dcorlab.extract_features(model, loader, ["layer1", "layer2", "layer3", "layer4"]))

# %% [markdown]
# ## How alike are they?

# %%
comparison = dcorlab.compare_features(*features, names=NAMES)
similarity = comparison.results["similarity"]
similarity.save(OUT / "similarity.pdf")
similarity.save(OUT / "similarity.tex")
print(similarity.to_frame(intervals=True)[["row", "column", "value", "low", "high"]].round(3))

# %% [markdown]
# ## Does one know something about the labels that the other does not?

# %%
labels = [pictures.classes[code] for code in pictures.targets]
information = dcorlab.measure_information(*(each["layer4"] for each in features), labels, names=NAMES)
information.results["probes"].save(OUT / "probes.pdf")
print(information.results["verdict"].text)
