"""The methods that are attached to Tensor once it exists. Nothing here is ever run."""

from generated._methods import GeneratedMethods
from runtime.methods import HandWritten

class Methods(HandWritten, GeneratedMethods): ...
