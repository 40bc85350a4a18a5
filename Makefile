PYTHON ?= python3
VENV ?= .venv
PEERS := .venv-bench
BIN := $(VENV)/bin
KERNELS := setup.py $(wildcard $(addprefix src/croupier/_kernels/*.,c h pyx pxi))

# pip compiles nothing here, so without a cache each process of a job would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint docs bench sanitize platforms package

demo: $(VENV)/.demo
	$(BIN)/python examples/demo/kill_and_resume.py

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile

quick: $(VENV)/.dev
	HYPOTHESIS_PROFILE=glance $(BIN)/pytest -q -n 2 -k "not (battery or histograms or two_real_ranks)" \
		$(addprefix tests/,orders batches changes sampler test_laws.py frozen/test_frozen.py)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports --no-cache --no-logo

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict --quiet

sanitize platforms package: $(VENV)/.dev
	BIN=$(abspath $(BIN)) scripts/$@

bench: $(PEERS)/.peers
	$(PEERS)/bin/python -m benchmarks $(ONLY)

# torch goes in first, so that nothing that depends on it picks another release.
$(VENV)/.torch $(PEERS)/.torch:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -qq --no-compile torch==2.13.0
	touch $@

$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: $(VENV)/.torch pyproject.toml $(KERNELS)
	@echo "Installing croupier[$*] into $(VENV)"
	$(BIN)/pip install -qq --no-compile -e ".[$*]"
	touch $@

$(PEERS)/.peers: $(PEERS)/.torch $(wildcard benchmarks/*peers*) $(KERNELS)
	benchmarks/install-peers $(@D)
	touch $@
