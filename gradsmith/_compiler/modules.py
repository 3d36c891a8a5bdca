"""What `compile` gives for a Module."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gradsmith.nn import Module

if TYPE_CHECKING:
    from gradsmith._compiler.api import Cache


class CompiledModule(Module):
    """Calls `module` compiled. Parameters, modes and other attributes are that module's."""

    def __init__(self, module: Any, cache: Cache) -> None:
        super().__init__()
        self.module = module
        self.training = module.training
        self._cache = cache

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self._cache.call(arguments, keywords)

    def state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        """The module's own, so that a checkpoint does not depend on whether it was compiled."""
        if keywords.get("prefix"):
            return super().state_dict(*arguments, **keywords)
        return self.module.state_dict(*arguments, **keywords)

    def load_state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self.module.load_state_dict(*arguments, **keywords)

    def source(self) -> str:
        """The code that the last compiled call ran."""
        return self._cache.source()

    def __getattr__(self, name: str) -> Any:
        if name != "module" and "module" in self.__dict__.get("_modules", ()):
            return getattr(self.module, name)
        return super().__getattr__(name)
