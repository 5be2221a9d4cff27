"""An embedded server with the protocols of TF Serving, for any SavedModel."""
