"""The training pipeline: from a data set to fitted base models and their ensemble weights."""
