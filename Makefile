PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests start many Python processes, and without stored bytecode each would compile the package again.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
LOWEST := build/lowest
INSTALL_LOWEST := $(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable

.PHONY: demo docs test test-slow test-lowest lint

# Train on the scenario `home`, compare the policy with a rule, the MPC and the optimum in continuous operation, and write a report.
demo: $(VENV)/train,solar.installed
	@run=runs/demo-$$(date +%Y%m%d-%H%M%S)-$$$$ && \
	$(BIN)/cosimgym train home --time-limit 150s --output $$run && \
	$(BIN)/cosimgym report $$run --continuous --set 'evaluation.baselines=[rule, mpc, optimum]'

# The manual as a site, in build/site. A broken link or a page that the navigation lacks is an error.
docs: $(VENV)/docs.installed
	PATH="$(abspath $(BIN)):$$PATH" mkdocs build

test: $(VENV)/dev.installed
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/dev.installed
	$(PYTEST) -m slow

# The bundled scenarios on the lowest versions that pyproject.toml allows. Extras raise some of those
# versions, so the package is tried without them first. The extra `train` is left out for PyTorch's size.
test-lowest: $(VENV)/dev.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(INSTALL_LOWEST) .
	$(LOWEST)/bin/python tests/step_bundled.py house district spring
	$(INSTALL_LOWEST) ".[solar,grid,excel,parquet,multiagent,fmu,energyplus]"
	$(LOWEST)/bin/python tests/step_bundled.py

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
