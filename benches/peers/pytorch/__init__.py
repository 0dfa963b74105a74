"""The same model in PyTorch, as far as timing a training step needs it."""
