# `make demo` and `make test` install what they need. See docs/development.md.

# Where rustup puts cargo, for a shell that was started before it did.
export PATH := $(HOME)/.cargo/bin:$(PATH)
CARGO := env cargo

.PHONY: demo build test test-quick test-full lint bench-elastic bench-migrate bench-fleet

demo:
	scripts/setup.sh run
	$(CARGO) run --locked -- demo

build:
	scripts/setup.sh run
	$(CARGO) build --locked --release

test:
	scripts/setup.sh test
	$(CARGO) test --locked --workspace

test-quick:
	scripts/setup.sh build
	$(CARGO) test --locked --workspace --lib

test-full:
	scripts/setup.sh test
	$(CARGO) test --locked --workspace -- --include-ignored

lint:
	scripts/setup.sh lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- --deny warnings
	shellcheck scripts/*.sh .ci/run host-agent/qemu/src/image/*.sh

bench-elastic:
	scripts/setup.sh bench
	$(CARGO) bench --locked --features pinned-sizing --bench elastic -- $(ARGS)

bench-migrate:
	scripts/setup.sh bench
	$(CARGO) bench --locked --bench migrate -- $(ARGS)

bench-fleet:
	scripts/setup.sh run
	$(CARGO) bench --locked --bench fleet -- $(if $(TRACE),--trace "$$TRACE") $(ARGS)
