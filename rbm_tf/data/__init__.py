"""Interactions and catalogs: loading, feedback scales, splits and synthetic samples."""
