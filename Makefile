PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
VENV ?= .venv
BIN := $(VENV)/bin

CUPY_VENV ?= .venv-cupy
OLDEST_VENV ?= .venv-oldest

# The tests' matrices are small, so processes pay and BLAS threads do not.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo docs test test-oldest test-cupy test-release test-install gpu-check lint clean

demo: $(VENV)/.package
	$(BIN)/convexdml demo

# A broken link or a malformed docstring is an error.
docs: $(VENV)/.docs
	rm -rf site docs/api
	$(BIN)/sphinx-build --quiet --fail-on-warning --doctree-dir build/doctrees --fresh-env docs site

test: $(VENV)/.test
	$(ONE_THREAD) $(BIN)/$(PYTEST)

# The same tests, with the oldest version of each library that pyproject.toml admits.
test-oldest: $(OLDEST_VENV)/.ready
	$(ONE_THREAD) $(OLDEST_VENV)/bin/$(PYTEST)

# The real CuPy wheel with no CVXPY beside it, and NVRTC on our kernels. It needs no GPU.
test-cupy: $(CUPY_VENV)/.ready
	$(CUPY_VENV)/bin/pytest -q --confcutdir tests/gpu tests/gpu/test_cupy_wheel.py

# The examples in the last release's docs, on today's code. It needs the repository's history.
test-release: $(VENV)/.test
	$(ONE_THREAD) $(BIN)/$(PYTEST) tests/compatibility/release_docs.py

# The README's commands in a fresh copy, and then outside it from a wheel and a git URL.
test-install:
	bash .ci/check-install

# Runs in the environment that has your CuPy, and installs nothing. DATA=folder adds real data.
gpu-check:
	$(PYTHON) -m solvers.gpu_check $(if $(DATA),--data "$(DATA)")

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) $(CUPY_VENV) $(OLDEST_VENV) build site docs/api *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(OLDEST_VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python -m pip install --quiet uv
	$(OLDEST_VENV)/bin/uv pip install --quiet --python $(OLDEST_VENV) \
		--resolution lowest-direct --editable ".[test]"
	touch $@

$(CUPY_VENV)/.ready: pyproject.toml Makefile
	$(PYTHON) -m venv $(CUPY_VENV)
	$(CUPY_VENV)/bin/python -m pip install --quiet \
		cupy-cuda12x nvidia-cuda-nvrtc-cu12 array-api-compat lazy-loader psutil pytest scikit-learn tqdm
	touch $@
