"""Inference: the one path from histories to results, for Python, evaluation and the export."""
