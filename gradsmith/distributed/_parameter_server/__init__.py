"""Some ranks hold the parameters in blocks, and the others train and send them gradients."""
