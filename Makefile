.DELETE_ON_ERROR:
.PHONY: demo test lint package bench chaos tools

TOOLS := $(CURDIR)/.tools
PYTHON := $(TOOLS)/venv/bin/python
export PATH := $(TOOLS)/conda/bin:$(PATH)

# The program that the package bundles: any `terraform` or `tofu` for Linux.
ENGINE ?= $(TOOLS)/conda/bin/terraform
TARGET := $(shell uname -m)-unknown-linux-gnu
BUILT := $(abspath $(or $(CARGO_TARGET_DIR),target))
BOOTSTRAP := $(BUILT)/$(TARGET)/release/tfrelay
CHAOS_SEEDS ?= 0..200

# Packages the debug build, which spares a release build's quarter of an hour.
demo: tools $(TOOLS)/git/.done
	cargo build --locked --bins --examples
	strip -o $(BUILT)/debug/bootstrap $(BUILT)/debug/tfrelay
	$(PYTHON) scripts/package.py $(BUILT)/debug/bootstrap $(ENGINE) $(TOOLS)/git $(BUILT)/debug/tfrelay.zip
	TFRELAY_BINARY=$(BUILT)/debug/tfrelay TFRELAY_PACKAGE=$(BUILT)/debug/tfrelay.zip cargo run --locked --quiet --example demo

# Many tests mostly wait, so there is one more thread than a small machine has cores.
test: tools package
	scripts/test-programs.sh
	cargo test --locked -- --test-threads=3

lint: tools
	scripts/lint.sh

# Linked against glibc 2.34, which is Lambda's, whatever this machine has.
package: $(TOOLS)/conda/.done $(TOOLS)/git/.done
	CARGO_ZIGBUILD_PYTHON_PATH=$(PYTHON) $(TOOLS)/venv/bin/cargo-zigbuild zigbuild --locked --release --target $(TARGET).2.34
	$(PYTHON) scripts/package.py $(BOOTSTRAP) $(ENGINE) $(TOOLS)/git dist/tfrelay.zip

# BENCH names some of the benchmarks, such as BENCH="plan report".
bench: tools package
	scripts/test-programs.sh
	TFRELAY_BINARY=$(BOOTSTRAP) cargo test --locked --bench bench -- $(BENCH)

chaos: tools
	CHAOS_SEEDS=$(CHAOS_SEEDS) cargo test --locked --test integration seeded_applies -- --nocapture

tools: $(TOOLS)/mirror/.done

$(TOOLS)/venv/.done: scripts/python-packages.txt
	python3 -m venv $(TOOLS)/venv
	$(PYTHON) -m pip install --quiet --requirement $<
	touch $@

$(TOOLS)/%/.done: scripts/%-packages.txt | $(TOOLS)/venv/.done
	$(PYTHON) scripts/conda_env.py $(@D) $(shell cat $<)
	touch $@

$(TOOLS)/mirror/.done: $(TOOLS)/conda/.done scripts/mirror.sh
	scripts/mirror.sh $(TOOLS)
	touch $@
