from runtime.autograd.batching.draws import watched

__all__ = ["watched"]
