name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  schedule:
    # Advisories appear without a commit.
    - cron: "17 5 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_INCREMENTAL: "0"

jobs:
  test:
    if: github.event_name != 'schedule'
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  oldest:
    name: oldest Rust and Python
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - name: Install the Rust that Cargo.toml names
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup default "$version"
      - uses: Swatinem/rust-cache@v2
      - run: cargo run --locked -- demo

  dependencies:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: taiki-e/install-action@v2
        with:
          tool: cargo-deny,cargo-machete
      - run: cargo deny --locked check
      - run: cargo machete
      - run: shellcheck scripts/install.sh .ci/run

  archive:
    if: github.ref_type == 'tag'
    strategy:
      fail-fast: false
      matrix:
        # A binary needs the glibc that it was built with, so these are the older images.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: scripts/archive.py --tag "$GITHUB_REF_NAME"
      - name: Install the archive and run its demo
        run: |
          sh scripts/install.sh target/dist --to "$RUNNER_TEMP/bin"
          "$RUNNER_TEMP/bin/troupe" demo
      - run: scripts/notices.py && pipx run maturin==1.17.3 build --release --out target/dist
      - name: Install the wheel and run its demo
        run: |
          unzip -l target/dist/*.whl '*/THIRD-PARTY-NOTICES'
          PIPX_BIN_DIR="$RUNNER_TEMP/wheel" pipx install target/dist/*.whl
          "$RUNNER_TEMP/wheel/troupe" demo
      - uses: actions/upload-artifact@v4
        with:
          name: archive-${{ matrix.os }}
          path: target/dist/troupe-*
          if-no-files-found: error

  release:
    needs: [test, oldest, dependencies, archive]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/* scripts/install.sh
        env:
          GH_TOKEN: ${{ github.token }}
