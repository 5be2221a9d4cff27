name: rbm-tf

services:
  serving:
    build: .
    platform: linux/amd64 # the base image has no other
    init: true # as process 1 the server would ignore SIGTERM
    ports:
      # Loopback only: TF Serving has no authentication.
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    volumes:
      - "${EXPORT_DIR:-../artifacts/export}:/models/rbm:ro"
      # Over the image's own copy, so that edits to models.config reach a running server.
      - ".:/config:ro"
