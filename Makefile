# Needs only Python 3.11 or later. uv is fetched into .tools if it is not installed.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
RUN := $(UV) run --locked

.PHONY: demo test lint benchmark

demo: $(UV)
	$(RUN) --no-dev wum demo

test: $(UV)
	$(RUN) pytest --numprocesses auto --dist loadfile

lint: $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

benchmark: $(UV)
	PYTHONPATH=tests $(RUN) --isolated --no-dev --group benchmark python -m benchmarks.speed $(ARGS)

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
