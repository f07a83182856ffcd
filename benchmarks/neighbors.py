"""Exact neighbour search beside scikit-learn's brute force: 10,000 queries in 50,000 rows of 512."""

import torch
from sklearn.neighbors import NearestNeighbors
from torch.nn.functional import normalize

from benchmarks.timing import extra_mebibytes, hardware, seconds
from dcorlab.analysis.neighbors import nearest

K = 20


def main() -> None:
    print(hardware())
    bank, queries = torch.randn(60_000, 512, generator=torch.Generator().manual_seed(0)).split(50_000)
    print(f"memory beyond the inputs: {extra_mebibytes(lambda: nearest(queries, bank, K)):.0f} MiB")
    found = {}
    ours = seconds(lambda: found.update(ours=nearest(queries, bank, K)[1].numpy()), 2, warm_up=False)
    print(f"dcorlab: {ours:.1f} s")

    # On unit vectors the order is the same, and scikit-learn has a faster kernel for Euclidean distances.
    peers = {"cosine": (bank, queries), "euclidean": (normalize(bank), normalize(queries))}
    for metric, (rows, asked) in peers.items():
        search = NearestNeighbors(n_neighbors=K, algorithm="brute", metric=metric).fit(rows.numpy())
        theirs = seconds(
            lambda s=search, q=asked: found.update(theirs=s.kneighbors(q.numpy())[1]), 2, warm_up=False
        )
        same = (found["ours"] == found["theirs"]).mean()
        print(f"scikit-learn, {metric}: {theirs:.1f} s, {theirs / ours:.1f}× ours; {same:.3%} equal")

    if torch.cuda.is_available():
        on_gpu = queries.cuda(), bank.cuda()
        print(f"dcorlab on the GPU: {seconds(lambda: nearest(*on_gpu, K)):.3f} s")


if __name__ == "__main__":
    main()
