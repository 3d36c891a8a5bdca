"""The base class of Tensor, which is empty when the program runs.

`runtime.methods` and the generated packs need Tensor, so they attach their methods to it later.
Editors and type checkers read `attached.pyi` in place of this file, and find those methods there.
"""

Methods = object
