"""The RBM: its visible units, contrastive divergence, and single or distributed training."""
