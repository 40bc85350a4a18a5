PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := setup.py $(wildcard $(addprefix src/croupier/_kernels/*.,c h pyx pxi))

.PHONY: demo test lint docs

demo: $(VENV)/.demo
	$(BIN)/python examples/demo/kill_and_resume.py

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src

# torch goes in first, so that nothing that depends on it picks another release.
$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -qq torch==2.13.0
	touch $@

$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: $(VENV)/.torch pyproject.toml $(KERNELS)
	@echo "Installing croupier[$*] into $(VENV)"
	$(BIN)/pip install -qq -e ".[$*]"
	touch $@
