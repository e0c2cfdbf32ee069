PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Most slow tests wait on a real server, so there are more workers than a small machine has cores.
WORKERS ?= 3
QUICK_WORKERS ?= 4
DOCKER ?= docker
TRACE ?= $(wildcard ../shared/public/fgd-simulator)
PLATFORM ?= linux/amd64
IMAGE ?= localhost/gputop-exporter:$(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' gputop/__init__.py)

.PHONY: demo test test-quick test-long suite lint compile test-e2e test-gpu sweep bench soak screenshots image generate pins clean

demo: $(VENV)/.run  ## Open the screen on a simulated fleet
	$(BIN)/gputop --demo

test: compile  ## Run every check
	$(MAKE) --jobs 2 lint suite

suite: compile
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile

test-long: compile  ## Run the tests with every seed, size and package format; ONLY picks some, as pytest's -k does
	$(BIN)/pytest --sweep --ignore tests/sweep -k "$(ONLY)" --numprocesses $(WORKERS) --dist worksteal

test-quick: compile  ## Run the tests that need no server
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --quick --quiet -rfE --numprocesses $(QUICK_WORKERS) --dist worksteal

lint: $(VENV)/.dev  ## Run the static checks alone
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# As an install does. Where Python is told to write no bytecode, each command would compile gputop anew.
compile: $(VENV)/.dev
	$(BIN)/python -m compileall -q gputop exporter/gputop_exporter

test-e2e: compile  ## Package, bundle, build the image, install on a real kubelet and uninstall; needs root
	CI=true $(BIN)/pytest -m e2e tests/e2e --capture=no

test-gpu: $(VENV)/.dev  ## Run the tests that need a physical card
	$(BIN)/pytest -m gpu

sweep: compile  ## Try every fault at every request of every action; ONLY picks some, as pytest's -k does
	$(BIN)/pytest tests/sweep --sweep -k "$(ONLY)" --numprocesses $(WORKERS) --dist worksteal

bench: compile  ## Measure gputop beside its peers; PARTS picks some, and TRACE names a cluster trace
	TRACE="$(TRACE)" $(BIN)/python -m tools.bench $(PARTS)

soak: $(VENV)/.dev  ## Churn 10,000 pods through the exporter, the TUI and the guard; PODS sets another number
	$(BIN)/python -m tools.bench.soak $(PODS)
	$(BIN)/python -m tools.bench.guard_soak $(PODS)

screenshots: $(VENV)/.run  ## Draw the pictures in docs/ from the demo
	$(BIN)/python -m tools.screenshots docs/images

image:  ## Build the exporter's image
	$(DOCKER) build --platform $(PLATFORM) --file exporter/Dockerfile --tag $(IMAGE) .

generate: $(VENV)/.dev  ## Write the dashboards, rule tests, plain manifests and reference pages anew
	$(BIN)/python -m tools.generate

pins:  ## Move constraints.txt to the newest versions
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable; } > $(VENV)/pins
	mv $(VENV)/pins constraints.txt

clean:
	rm -rf $(VENV) .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.run
