"""Sparse products, history batches, top-k, linear algebra and metrics."""
