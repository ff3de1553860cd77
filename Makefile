PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install -q --no-compile
COMPILED := $(shell find memviz collectors -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.h')
BUILD := pyproject.toml setup.py $(COMPILED)

# CuPy's wheel must match the driver, if there is one. The virtual GPU works with either.
CUDA ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: 12'),cuda12,cuda13)
# The tests expect figures to the byte, and CuPy's temporaries change from release to release.
TESTED_CUPY := 14.2.*

# Bytecode is written on first use, which is quicker than compiling every installed file.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench samples clean

demo: $(VENV)/.installed
	$(BIN)/memviz demo $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist loadfile -q -rfEs $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter-out %.h,$(COMPILED))
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	for topic in recording long_traces snapshot tables replay planning dashboard; do \
		$(BIN)/python benchmarks/$$topic.py || exit; done

samples: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" sh sample_traces/remake.sh

clean:
	rm -rf $(VENV) build *.egg-info
	find memviz collectors -name '*.so' -delete

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD) | $(BIN)/pip
	$(INSTALL) -e .
	$(INSTALL) $(call extra,$(CUDA)) || echo "CuPy can't be installed here; going on without it."
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) $(call extra,dev) $(call extra,plan) $(call extra,cluster)
	$(INSTALL) 'cupy-$(CUDA)x==$(TESTED_CUPY)' || echo "CuPy can't be installed here; its tests will skip."
	$(INSTALL) $(call extra,tvm) || echo "TVM can't be installed here; its tests will skip."
	touch $@

# An extra's requirements. Installing ".[name]" would compile the project again for each.
extra = $$($(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$(1)'])")
