# `make demo` and `make test` install what they need. See docs/development.md.

# Where rustup puts cargo, for a shell that was started before it did.
export PATH := $(HOME)/.cargo/bin:$(PATH)
CARGO := env cargo

.PHONY: demo build build-ec2 package test test-quick test-full chaos lint bench-elastic bench-migrate bench-fleet bench-control bench-harvest

demo:
	scripts/setup.sh run
	$(CARGO) run --locked -- demo

build:
	scripts/setup.sh run
	$(CARGO) build --locked --release

build-ec2:
	scripts/setup.sh run
	$(CARGO) build --locked --release --features ec2

package:
	scripts/setup.sh package
	scripts/package.sh

test:
	scripts/setup.sh test
	$(CARGO) test --locked --workspace --features ec2

test-quick:
	scripts/setup.sh build
	$(CARGO) test --locked --workspace --exclude tidepool-ec2 --lib

test-full:
	scripts/setup.sh test
	$(CARGO) test --locked --workspace --features ec2 -- --include-ignored

chaos:
	scripts/setup.sh test
	CHAOS_FAULTS=$${CHAOS_FAULTS:-200} $(CARGO) test --locked --workspace --features ec2 --test machines -- --ignored --nocapture

lint:
	scripts/setup.sh lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- --deny warnings
	shellcheck scripts/*.sh packaging/*.sh packaging/post* examples/*.sh .ci/run host-agent/qemu/src/image/*.sh fleet-manager/ec2/src/*.sh tests/machines/rig/scripts/*.sh
	scripts/check-console.sh

bench-elastic:
	scripts/setup.sh bench
	$(CARGO) bench --locked --features pinned-sizing --bench elastic -- $(ARGS)

bench-migrate:
	scripts/setup.sh bench
	$(CARGO) bench --locked --bench migrate -- $(ARGS)

bench-fleet:
	scripts/setup.sh run
	$(CARGO) bench --locked --bench fleet -- $(if $(TRACE),--trace "$$TRACE") $(ARGS)

bench-control:
	scripts/setup.sh bench
	$(CARGO) bench --locked --bench control -- $(ARGS)

bench-harvest:
	scripts/setup.sh bench
	$(CARGO) bench --locked --bench harvest -- $(ARGS)
