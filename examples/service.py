"""The service from Python: train an encoder briefly, then ask how redundant it is.

Start `dcorlab up` first. DCORLAB_URL and DCORLAB_TOKEN point this script at another service.
"""

import pandas as pd

import dcorlab


def main(url: str | None = None, token: str | None = None) -> pd.DataFrame:
    with dcorlab.Client(url, token) as client:
        spec = {"kind": "train", "preset": "shapes4-adversarial", "epochs": 2, "samples": 1024}
        training = client.wait(client.submit(spec))
        print("kNN accuracy:", training.summary["knn"] if training.summary else training.error)

        # A training job's id names its encoder in any other job.
        spec = {"kind": "dependence", "dataset": "shapes4", "models": [training.id], "samples": 256}
        analysis = client.wait(client.submit(spec))
        return client.results(analysis)["pearson"].to_frame()


if __name__ == "__main__":
    print(main().round(2))
