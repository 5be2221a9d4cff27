# Stock TF Serving with this project's settings. Mount the export directory at /models/rbm.
# Run it with an init process (docker run --init): as process 1 the server ignores SIGTERM.
FROM tensorflow/serving:2.22.0

COPY *.config /config/

ENTRYPOINT ["tensorflow_model_server", \
    "--port=8500", \
    "--rest_api_port=8501", \
    "--model_config_file=/config/models.config", \
    "--model_config_file_poll_wait_seconds=5", \
    "--allow_version_labels_for_unavailable_models=true", \
    "--monitoring_config_file=/config/monitoring.config"]
