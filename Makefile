# Each target builds the environment that it needs, from Python 3.11 or newer alone.
PYTHON ?= python3
PYTEST = .venv/bin/python -m pytest
# The tests start hundreds of processes, and each would compile lobes again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-cluster test-local-model test-live lint fuzz bench pins

demo: .venv-demo/ready
	.venv-demo/bin/lobes demo

test: .venv/ready
	$(PYTEST) -n auto --maxprocesses 4 --dist worksteal
	@echo "Skipped here: the long suites (make test-slow), and PostgreSQL and Temporal (make test-cluster)."

test-slow: .venv/ready
	$(PYTEST) -n auto --maxprocesses 4 -m 'slow and not cluster' --timeout 900

test-cluster: .venv/ready
	$(PYTEST) -m cluster --timeout 900

test-local-model: .venv/ready
	$(PYTEST) -m local_model

test-live: .venv/ready
	LOBES_TEST_LIVE=1 $(PYTEST) -m live

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

fuzz: .venv-fuzz/ready
	.venv-fuzz/bin/python -m fuzz $(ARGS)

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

pins:
	$(PYTHON) -m venv --clear .venv-pins
	.venv-pins/bin/pip install --quiet '.[dev,bench,fuzz]'
	.venv-pins/bin/pip list --format freeze --exclude lobes --exclude pip --exclude setuptools > constraints.txt

.venv/ready: EXTRAS = [dev]
.venv-fuzz/ready: EXTRAS = [fuzz]
.venv-bench/ready: EXTRAS = [bench]
%/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt --editable '.$(EXTRAS)'
	touch $@
