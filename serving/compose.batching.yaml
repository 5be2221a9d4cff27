# Adds batching to compose.yaml. Only for trusted clients: one wrongly shaped request can fail
# the others in its batch, or make TF Serving's padding write out of bounds.
services:
  serving:
    command: ["--enable_batching=true", "--batching_parameters_file=/config/batching.config"]
