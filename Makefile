.DELETE_ON_ERROR:
.PHONY: acceptance pictures demo test test-long lint clippy package debug-package image release image-test differential bench chaos sim tools test-tools cargo-zigbuild

TOOLS := $(CURDIR)/.tools
PYTHON := $(TOOLS)/venv/bin/python
export PATH := $(TOOLS)/conda/bin:$(TOOLS)/linters/bin:$(PATH)

# The program that the package bundles: any `terraform` or `tofu` for Linux.
ENGINE ?= $(TOOLS)/conda/bin/terraform
TARGET := $(shell uname -m)-unknown-linux-gnu
BUILT := $(abspath $(or $(CARGO_TARGET_DIR),target))/$(TARGET)
BUILDER ?= docker
IMAGE ?= tfrelay
ACCEPTANCE_DIR ?= dist/acceptance
FUNCTION_TIMEOUT ?= 900
CHAOS_SEEDS ?= 0..200
SIM_SEEDS ?= 0..1000000

# Cargo, linking against glibc 2.34, which is Lambda's, whatever this machine has.
CARGO := CARGO_ZIGBUILD_PYTHON_PATH=$(PYTHON) $(TOOLS)/venv/bin/cargo-zigbuild
FOR_LAMBDA := --locked --target $(TARGET).2.34

COMPILING = @echo "== Compiling tfrelay. The first time, that takes about $(1) minutes on two cores"

demo: tools debug-package
	TFRELAY_BINARY=$(BUILT)/debug/tfrelay $(CARGO) run $(FOR_LAMBDA) --quiet --example demo

# TESTS names some of them, such as TESTS=drift. Many tests mostly wait, so four run at once.
test: test-tools debug-package
	@echo "== Testing. All the tests take about 22 minutes on two cores, and the longest several minutes each"
	$(CARGO) test $(FOR_LAMBDA) -- --test-threads=4 $(TESTS)

test-long: test-tools debug-package
	@echo "== Running the longest tests, in about 15 minutes on two cores"
	$(CARGO) test $(FOR_LAMBDA) --test integration -- --test-threads=3 --ignored deployed:: package::

# Deploys into a real account, after it has asked. PACKAGE names a zip to use, and IMAGE_URI an image to deploy.
acceptance: $(TOOLS)/venv/.done $(if $(PACKAGE)$(REMOVE),,$(if $(ACCOUNT),package))
	@PYTHONPATH=scripts $(PYTHON) -m acceptance --account "$(ACCOUNT)" --package "$(or $(PACKAGE),dist/tfrelay.zip)" \
		--image-uri "$(IMAGE_URI)" --remove "$(REMOVE)" --folder "$(ACCEPTANCE_DIR)" --timeout "$(FUNCTION_TIMEOUT)"

pictures: test-tools debug-package
	$(CARGO) test $(FOR_LAMBDA) --test integration -- --ignored pictures::

lint: tools clippy $(TOOLS)/linters/.done
	scripts/lint.sh

# Runs `cargo clippy`, and shares compiled C code and macros with the tests.
clippy: cargo-zigbuild
	$(CARGO) clippy $(FOR_LAMBDA) --all-targets -- -D warnings

package: $(TOOLS)/conda/.done $(TOOLS)/git/.done
	$(call COMPILING,20)
	$(CARGO) zigbuild $(FOR_LAMBDA) --release
	$(PYTHON) scripts/package.py $(BUILT)/release/tfrelay $(ENGINE) $(TOOLS)/conda $(TOOLS)/git dist/tfrelay.zip

# The same from the tests' own build, so that they compile nothing twice.
debug-package: $(TOOLS)/conda/.done $(TOOLS)/git/.done
	$(call COMPILING,10)
	$(CARGO) zigbuild $(FOR_LAMBDA) --bins --tests --examples
	$(PYTHON) scripts/package.py $(BUILT)/debug/tfrelay $(ENGINE) $(TOOLS)/conda $(TOOLS)/git $(BUILT)/debug/tfrelay.zip

# LOCK_FILES names the lock files whose providers go into the image. BUILDER may be podman or buildah.
image: $(TOOLS)/conda/.done
	$(call COMPILING,20)
	$(CARGO) zigbuild $(FOR_LAMBDA) --release
	$(PYTHON) scripts/image.py $(BUILT)/release/tfrelay $(TOOLS)/conda dist/image $(LOCK_FILES)
	BUILDX_NO_DEFAULT_ATTESTATIONS=1 $(BUILDER) build --file Dockerfile --tag $(IMAGE) $(addprefix --build-arg BASE=,$(BASE)) dist/image

# What a release offers for this machine's processor. The image has no providers, since it knows no lock file.
release: package image
	BUILDER=$(BUILDER) scripts/release.sh $(BUILT)/release/tfrelay dist/tfrelay.zip $(IMAGE) dist/release $(TAG)

# Needs root, buildah and mmdebstrap.
image-test: tools
	$(CARGO) test $(FOR_LAMBDA) --test integration image:: -- --ignored

# Every comparison with the tools by hand, and of the relay with providers run direct.
differential: tools
	DIFFERENTIAL=1 $(CARGO) test $(FOR_LAMBDA) --test integration -- --include-ignored differential:: examples::

# BENCH names some of the benchmarks, such as BENCH="cold report".
bench: test-tools package
	TFRELAY_PACKAGE=$(CURDIR)/dist/tfrelay.zip TFRELAY_BINARY=$(BUILT)/release/tfrelay $(CARGO) test $(FOR_LAMBDA) --package tfrelay --bench bench -- $(BENCH)

chaos: tools
	CHAOS_SEEDS=$(CHAOS_SEEDS) $(CARGO) test $(FOR_LAMBDA) --test integration seeded_applies -- --nocapture

sim:
	SIM_SEEDS=$(SIM_SEEDS) cargo test --locked --release --package tfrelay-core --test simulation every_seed -- --nocapture

tools: $(TOOLS)/mirror/.done $(TOOLS)/git/.done

test-tools: tools $(TOOLS)/linters/.done $(TOOLS)/gitea/.done $(TOOLS)/node/bin/asl-validator
	scripts/test-programs.sh

cargo-zigbuild: $(TOOLS)/venv/.done

$(TOOLS)/venv/.done: scripts/python-packages.txt
	@echo "== Installing moto, the AWS CLI and the linker from PyPI into .tools/venv, in about two minutes"
	python3 -m venv $(TOOLS)/venv
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@

$(TOOLS)/%/.done: scripts/%-packages.txt | $(TOOLS)/venv/.done
	@echo "== Installing from conda-forge into .tools/$*: $(shell cat $<)"
	@$(PYTHON) scripts/conda_env.py $(@D) $(shell cat $<)
	@touch $@

$(TOOLS)/node/bin/asl-validator: $(TOOLS)/node/.done
	@echo "== Installing asl-validator from npm into .tools/node"
	PATH=$(@D):$$PATH npm install --global --prefix $(TOOLS)/node --silent asl-validator@4.0.0
	@touch $@

$(TOOLS)/mirror/.done: $(TOOLS)/conda/.done $(TOOLS)/providers/.done scripts/mirror.sh
	@echo "== Making the provider mirror in .tools/mirror"
	scripts/mirror.sh $(TOOLS)
	@touch $@
