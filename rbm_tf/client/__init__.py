"""Queries over REST and gRPC, for TF Serving and the embedded server."""
