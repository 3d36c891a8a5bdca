"""A physics-informed network recovers a damped oscillator, and its friction, from a few readings.

    python examples/oscillator.py [--adam 1000] [--lbfgs 40] [--plot oscillator.png]

The network u(t) sees noisy readings from the first third of the interval only. The equation
u'' + friction u' + stiffness u = 0 carries it through the rest. The loss holds second derivatives
of the network, so its gradient is a third derivative.
"""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure
from tqdm import trange

import gradsmith as torch
from gradsmith import nn

FRICTION, STIFFNESS, DURATION = 0.5, 4.0, 6.0


def exact(t: torch.Tensor) -> torch.Tensor:
    """The motion from u(0) = 1 at rest."""
    decay = FRICTION / 2
    frequency = math.sqrt(STIFFNESS - decay**2)
    return (-decay * t).exp() * ((frequency * t).cos() + decay / frequency * (frequency * t).sin())


def derivative(u: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(u.sum(), t, create_graph=True)[0]


class Oscillator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.friction = nn.Parameter(torch.tensor(0.0))
        self.network = nn.Sequential(
            nn.Linear(1, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 1)
        )

    def forward(self, t: torch.Tensor) -> torch.Tensor:
        return self.network((t - DURATION / 2).unsqueeze(1)).squeeze(1)

    def residual(self, t: torch.Tensor) -> torch.Tensor:
        t = t.detach().requires_grad_()
        u = self(t)
        velocity = derivative(u, t)
        return (derivative(velocity, t) + self.friction * velocity) / STIFFNESS + u


def train(
    model: Oscillator, times: torch.Tensor, readings: torch.Tensor, adam: int, lbfgs: int
) -> list[float]:
    """Adam finds the basin, and L-BFGS its bottom."""
    grid, losses = torch.linspace(0, DURATION, 64), []

    def closure() -> torch.Tensor:
        model.zero_grad()
        loss = (model(times) - readings).square().mean() + model.residual(grid).square().mean()
        loss.backward()
        return loss

    for optimizer, steps in [
        (torch.optim.Adam(model.parameters(), lr=0.01), adam),
        (
            torch.optim.LBFGS(model.parameters(), history_size=30, line_search_fn="strong_wolfe"),
            lbfgs,
        ),
    ]:
        for _ in (bar := trange(steps, desc=type(optimizer).__name__)):
            losses.append(optimizer.step(closure).item())
            bar.set_postfix(loss=losses[-1], friction=model.friction.item(), refresh=False)
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--adam", type=int, default=1000, help="steps of Adam")
    parser.add_argument("--lbfgs", type=int, default=40, help="steps of L-BFGS")
    parser.add_argument("--plot", type=Path, default=Path("oscillator.png"))
    options = parser.parse_args()
    if not options.plot.parent.is_dir():
        parser.error(f"the folder {options.plot.parent} does not exist")

    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    times = torch.linspace(0, DURATION / 3, 16)
    readings = exact(times) + 0.01 * torch.randn(16)
    model = Oscillator()
    losses = train(model, times, readings, options.adam, options.lbfgs)

    t = torch.linspace(0, DURATION, 200)
    with torch.no_grad():
        u = model(t)
    print(f"friction: {model.friction.item():.3f} (true {FRICTION})")
    print(f"largest error: {(u - exact(t)).abs().max().item():.4f}")
    figure = Figure(figsize=(10, 4), layout="constrained")
    motion, curve = figure.subplots(1, 2)
    motion.plot(t.numpy(), exact(t).numpy(), color="silver", linewidth=4, label="exact")
    motion.plot(t.numpy(), u.numpy(), label="network")
    motion.plot(times.numpy(), readings.numpy(), "k.", label="readings")
    motion.set(xlabel="t", ylabel="u")
    motion.legend()
    curve.semilogy(losses)
    curve.set(xlabel="step", ylabel="loss")
    figure.savefig(options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
