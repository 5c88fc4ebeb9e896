"""Checkpoints of PyTorch jobs. The extension copies, writes, ranks and prunes; this package turns
a job's objects into named tensors, and keeps the ranks in step."""
