PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

# Train on the scenario `house`, compare the policy with baselines and the optimum, and write a report.
demo: $(VENV)/train.installed
	@run=runs/demo-$$(date +%Y%m%d-%H%M%S)-$$$$ && \
	$(BIN)/cosimgym train house --time-limit 150s --output $$run && $(BIN)/cosimgym report $$run

test: $(VENV)/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(VENV)/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
