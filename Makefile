PYTHON ?= python3
BENCH ?=

# $(call install,FOLDER,EXTRAS,PINS): uv makes the large installs several times faster than pip.
define install
	test -x $(1)/bin/uv || { $(PYTHON) -m venv $(1) && $(1)/bin/pip install --quiet uv; }
	UV_SYSTEM_CERTS=1 $(1)/bin/uv pip install --quiet --python $(1) --editable ".[$(2)]" $(3)
	touch $@
endef

# An engine in the test's own process rewrites transformers' model classes, so it runs apart.
define test_servers
	$(1)/bin/pytest -q tests/server/test_engine.py
	$(1)/bin/pytest -q --numprocesses 2 --dist loadfile tests/kernels/test_*.py \
		$(filter-out %/test_engine.py,$(wildcard tests/server/test_*.py))
endef

# Compiled bytecode halves the start-up time of torch and vLLM.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-vllm test-oldest bench

demo: .venv/.demo
	.venv/bin/covert-logits demo

test: lint
	.venv/bin/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

test-vllm: .venv-vllm/.test
	$(call test_servers,.venv-vllm)

# The oldest vLLM and transformers that are supported. It takes too long for CI.
test-oldest: .venv-oldest/.test
	.venv-oldest/bin/pytest -q --numprocesses 2 --dist loadfile
	$(call test_servers,.venv-oldest)

bench: .venv-vllm/.bench
	.venv-vllm/bin/python -m benchmarks $(BENCH)

.venv/.demo: pyproject.toml
	$(call install,.venv,hf)

.venv/.dev: pyproject.toml
	$(call install,.venv,dev)

.venv-vllm/.test: pyproject.toml
	$(call install,.venv-vllm,vllm$(comma)test)

.venv-oldest/.test: pyproject.toml
	$(call install,.venv-oldest,vllm$(comma)dev,vllm==0.35.0 transformers==5.20.0)

.venv-vllm/.bench: pyproject.toml
	$(call install,.venv-vllm,bench)

comma := ,
