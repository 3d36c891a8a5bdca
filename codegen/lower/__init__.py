"""Analysed formulas to lines of code, on arrays and on tensors."""
