"""The SavedModel: its signatures, request parsing and the exporter."""
