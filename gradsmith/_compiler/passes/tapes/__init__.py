"""Decides what the backward of a loop keeps from the forward, and what it computes again.

Derivation gives the simplest backward that is right: the forward stacks all of its carries, and
each step of the backward runs the body again from them. That can be differentiated once more, but a
step that changes one element would save a whole array. So, last of all:

    splitting    takes out of each backward step what needs no cotangent, as a loop of its own
                 that pushes on a tape only what is dearer to compute again
    costs, cuts  find that set
    merging      folds the new loop into the forward one, which has done the same work
    checkpoints  keeps only every so many carries, where the tape would be too large
    pairs        finds each backward loop's forward, and applies all of these
"""

from gradsmith._compiler.passes.tapes.pairs import taped

__all__ = ["taped"]
