PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test test-slow test-converters lint gpu-check

demo: $(VENV)/installed
	$(BIN)/nas fit demo --time 3m

# One process more than CI has cores, since many tests wait for other processes.
test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n 3 --dist worksteal -rs

test-slow: $(VENV)/installed-dev
	$(BIN)/python -m pytest -m slow

test-converters: $(VENV)/installed-dev
	$(BIN)/python -m pip install -e '.[coreml,executorch,test-tools]'
	$(BIN)/python -m pytest -m converters

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs nothing, so that it needs no network. It uses the virtual environment if there is one.
gpu-check:
	PYTHONPATH=$(CURDIR) $(if $(wildcard $(BIN)/python*),$(BIN)/python,$(PYTHON)) benchmarks/gpu_check.py $(PARTS) $(GPU_CHECK_FLAGS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -e '.[onnx,timm]'
	touch $@

$(VENV)/installed-dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@ $(VENV)/installed
