# Every target that needs Python builds .venv first. Set variables as in `make demo DATA=r.csv`.
PYTHON ?=
DATA ?= sample
MODEL_DIR ?= artifacts/model
EXPORT_DIR ?= artifacts/export
BATCHING ?=
LOWEST_DIR ?= .venv-lowest
PEERS ?= ratings
SASREC_DIR ?= .venv/sasrec
FLAGS ?=

PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
RUN := $(BIN)/python -m
UV := $(BIN)/uv --quiet
INSTALL := $(RUN) pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests' processes fill the cores, so more threads would only wait for each other.
ONE_THREAD := OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1
# Recipes read these from the environment, so that a path stays text to the shell.
export PYTHON DATA MODEL_DIR EXPORT_DIR LOWEST_DIR

.PHONY: help venv install demo train evaluate export serve serve-docker test test-lowest \
	test-wheel lint bench pin
.DEFAULT_GOAL := help

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' Makefile

venv:
	@scripts/create_venv.sh .venv

# A second make reads the timestamps, as the venv target may have replaced the directory.
install: venv ## Build the environment in .venv
	@$(MAKE) --silent .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing into .venv. The first time, this takes a few minutes."
	$(INSTALL) --editable ".[dev]"
	@touch $@

demo: install ## Train on DATA, export, serve, and ask over REST and gRPC, in artifacts/demo
	$(RUN) rbm_tf.train --strategy mirrored --data "$$DATA" --model_dir artifacts/demo/model $(FLAGS)
	$(RUN) rbm_tf.export --model_dir artifacts/demo/model --export_dir artifacts/demo/export
	$(BIN)/python scripts/demo.py --export_dir artifacts/demo/export

train: install ## Train on DATA into MODEL_DIR
	$(RUN) rbm_tf.train --strategy mirrored --data "$$DATA" --model_dir "$$MODEL_DIR" $(FLAGS)

evaluate: install ## Compare with baselines on a split of DATA, and write a report
	$(RUN) rbm_tf.evaluate --data "$$DATA" $(FLAGS)

export: install ## Publish MODEL_DIR as the next version in EXPORT_DIR
	$(RUN) rbm_tf.export --model_dir "$$MODEL_DIR" --export_dir "$$EXPORT_DIR" $(FLAGS)

serve: install ## Serve EXPORT_DIR with the embedded server
	$(RUN) rbm_tf.serve --model_base_path "$$EXPORT_DIR" $(FLAGS)

serve-docker: ## Serve EXPORT_DIR with TF Serving. BATCHING=1 batches, for trusted clients
	@test -d "$$EXPORT_DIR" || { echo "error: $$EXPORT_DIR is missing. Run make export." >&2; exit 1; }
	EXPORT_DIR="$$(cd "$$EXPORT_DIR" && pwd)" docker compose -f serving/compose.yaml \
		$(if $(filter 1,$(BATCHING)),-f serving/compose.batching.yaml) up --build

test: install ## Run the tests
	$(ONE_THREAD) $(RUN) pytest -q -n 2 --dist loadfile $(FLAGS)

# Only the package's own dependencies are held at their floors. The test tools are the newest that fit.
test-lowest: install ## Run the tests at the lowest allowed versions, in LOWEST_DIR
	$(UV) venv --clear --python $(BIN)/python "$$LOWEST_DIR"
	$(UV) pip compile pyproject.toml --extra tune --resolution lowest-direct \
		--python "$$LOWEST_DIR" --output-file "$$LOWEST_DIR/lowest.txt"
	$(UV) pip install --python "$$LOWEST_DIR" --compile-bytecode --editable ".[dev]" \
		--constraint "$$LOWEST_DIR/lowest.txt"
	$(ONE_THREAD) "$$LOWEST_DIR/bin/python" -m pytest -q -n 2 --dist loadfile $(FLAGS)

test-wheel: install ## Install the wheel with no constraints, and import TensorFlow through it
	rm -rf build
	$(UV) build --wheel --out-dir build/wheel
	$(UV) venv --python $(BIN)/python build/venv
	$(UV) pip install --python build/venv build/wheel/*.whl
	build/venv/bin/python -I -c "from rbm_tf import Client, Experiment, Recommender"
	rm -rf build

lint: install ## Check style, format, types and the import order
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(BIN)/lint-imports --no-cache

# RecTools needs pandas 2, and so an environment of its own.
$(SASREC_DIR)/installed: | install
	$(UV) venv --clear --python $(BIN)/python "$(@D)"
	$(UV) pip install --python "$(@D)" "rectools[torch]"
	@touch $@

bench: $(if $(filter sequences,$(PEERS)),$(SASREC_DIR)/installed)
bench: install ## Time training on DATA beside PEERS: ratings, wide or sequences
	$(INSTALL) --editable ".[bench]"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python scripts/bench_speed.py --data "$$DATA" \
		--peers $(PEERS) --sasrec_dir "$(SASREC_DIR)" $(FLAGS)
	$(if $(filter ratings,$(PEERS)),$(BIN)/python scripts/bench_graph.py)

pin: install ## Rewrite constraints.txt with the latest releases
	$(UV) pip compile pyproject.toml --extra dev --extra bench --extra tensorboard --universal \
		--upgrade --python-version $(PYTHON_VERSION) --no-header --no-annotate \
		--output-file constraints.txt
