"""Train a convolutional network on scikit-learn's handwritten digits.

python examples/digits.py [--epochs 12] [--plot digits.png] [--save digits.safetensors]
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import gradsmith as torch
from gradsmith import nn
from gradsmith.utils.data import DataLoader, TensorDataset, random_split


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.MaxPool2d(2),
    )


def train(model: nn.Module, loader: DataLoader, epochs: int) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(loader))
    criterion, losses = nn.CrossEntropyLoss(), []
    for _ in (bar := trange(epochs, unit="epoch")):
        for images, labels in loader:
            optimizer.zero_grad()
            loss = criterion(model(images), labels)
            loss.backward()
            optimizer.step()
            scheduler.step()
            losses.append(loss.item())
        bar.set_postfix(loss=losses[-1])
    return losses


def plot(
    path: Path,
    losses: list[float],
    images: torch.Tensor,
    labels: torch.Tensor,
    probabilities: torch.Tensor,
) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subfigures(1, 2)
    curve = left.subplots()
    curve.semilogy(losses)
    curve.set(xlabel="batch", ylabel="training loss")
    right.suptitle("The hardest test digits")
    hardest = probabilities[torch.arange(len(labels)), labels].argsort().tolist()
    for axes, i in zip(right.subplots(3, 4).flat, hardest, strict=False):
        guess, label = probabilities[i].argmax().item(), labels[i].item()
        axes.imshow(images[i, 0].numpy(), cmap="gray_r")
        axes.set_title(f"{label}, read as {guess}", size=9, color="k" if guess == label else "r")
        axes.set_axis_off()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--plot", type=Path, default=Path("digits.png"))
    parser.add_argument("--save", type=Path, help="where to write the trained weights")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    for path in filter(None, (options.plot, options.save)):
        if not path.parent.is_dir():
            parser.error(f"the folder {path.parent} does not exist")

    torch.manual_seed(0)
    digits = load_digits()
    pixels = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    training, test = random_split(TensorDataset(pixels, torch.tensor(digits.target)), [0.8, 0.2])
    model = nn.Sequential(
        block(1, 16), block(16, 32), nn.Flatten(), nn.Dropout(0.2), nn.Linear(128, 10)
    )
    losses = train(model, DataLoader(training, batch_size=32, shuffle=True), options.epochs)

    images, labels = test[:]
    with torch.no_grad():
        probabilities = model.eval()(images).softmax(1)
    accuracy = (probabilities.argmax(1) == labels).float().mean().item()
    print(f"accuracy on {len(test)} unseen digits: {accuracy:.1%}")
    if options.save:
        torch.save(model.state_dict(), options.save)
    plot(options.plot, losses, images, labels, probabilities)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
