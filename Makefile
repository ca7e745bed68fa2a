PYTHON ?= python3
BENCH ?=

# $(call install,FOLDER,EXTRAS): uv makes the large installs several times faster than pip.
define install
	test -x $(1)/bin/uv || { $(PYTHON) -m venv $(1) && $(1)/bin/pip install --quiet uv; }
	UV_SYSTEM_CERTS=1 $(1)/bin/uv pip install --quiet --python $(1) --editable ".[$(2)]"
	touch $@
endef

# Compiled bytecode halves the start-up time of torch and vLLM.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-vllm bench

demo: .venv/.demo
	.venv/bin/covert-logits demo

test: lint
	.venv/bin/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# An engine in the test's own process rewrites transformers' model classes, so it runs apart.
test-vllm: .venv-vllm/.test
	.venv-vllm/bin/pytest -q tests/server/test_engine.py
	.venv-vllm/bin/pytest -q --numprocesses 2 --dist loadfile tests/kernels/test_*.py \
		$(filter-out %/test_engine.py,$(wildcard tests/server/test_*.py))

bench: .venv-vllm/.bench
	.venv-vllm/bin/python -m benchmarks $(BENCH)

.venv/.demo: pyproject.toml
	$(call install,.venv,hf)

.venv/.dev: pyproject.toml
	$(call install,.venv,dev)

.venv-vllm/.test: pyproject.toml
	$(call install,.venv-vllm,vllm$(comma)test)

.venv-vllm/.bench: pyproject.toml
	$(call install,.venv-vllm,bench)

comma := ,
