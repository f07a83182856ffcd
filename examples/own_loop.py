"""Add adversarial dependence minimization to a PyTorch loop: the lines marked `# game` are all it takes.

Three independent signals are mixed into ten channels, and an encoder learns to classify the sign of
the first. Alone it fills its embedding with copies of that signal; with the adversarial loss it cannot.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dcorlab import DependenceGame, dimension_dependence

MIXING = torch.randn(3, 10, generator=torch.Generator().manual_seed(0))


def draw(count: int) -> tuple[Tensor, Tensor]:
    signals = torch.randn(count, 3)
    return signals @ MIXING, (signals[:, 0] > 0).long()


def train(with_game: bool) -> tuple[float, float]:
    """Accuracy and mean dCor² on new data."""
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(10, 64), nn.GELU(), nn.Linear(64, 3))
    classifier = nn.Linear(3, 2)
    optimizer = torch.optim.Adam([*encoder.parameters(), *classifier.parameters()], lr=2e-3)
    game = DependenceGame(dim=3, loss="standardized")  # game
    game_optimizer = torch.optim.Adam(game.parameters(), lr=2e-2)  # game

    for _ in range(600):
        inputs, labels = draw(256)
        embeddings = encoder(inputs)
        loss = cross_entropy(classifier(embeddings), labels)
        if with_game:
            game_optimizer.zero_grad()  # game
            game(embeddings).backward()  # game
            game_optimizer.step()  # game
            loss = loss + game.encoder_loss(embeddings).loss  # game
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    with torch.no_grad():
        inputs, labels = draw(2000)
        embeddings = encoder(inputs)
        accuracy = (classifier(embeddings).argmax(dim=1) == labels).float().mean()
    return accuracy.item(), dimension_dependence(embeddings).mean().item()


if __name__ == "__main__":
    for name, with_game in ("cross-entropy alone", False), ("with the adversarial loss", True):
        accuracy, mean_dcor_sq = train(with_game)
        print(f"{name}: accuracy {accuracy:.3f}, mean dCor² {mean_dcor_sq:.3f}")
