"""Packs for other frameworks. A target is a vocabulary here, and a template in `targets/`."""

from codegen.emit.targets import jax, numpy, torch

TARGETS = {target.name: target for target in (torch.TARGET, jax.TARGET, numpy.TARGET)}
