name: Test and build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0
  ORT_DISABLE_TELEMETRY: 1
  HF_HUB_DISABLE_TELEMETRY: 1

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install --requirement tests/requirements.txt
      - run: python tests/real_models.py
      - run: cargo test --workspace --exclude sardonyx-python --locked
      - run: python -m pip install --config-settings build-args=--profile=dev .
      # The other Python tests fork, or limit the process, as only Linux can.
      - run: python -m pytest -q tests/operators tests/test_standard.py tests/test_cases.py

  release:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/release
      - name: Run a model from the wheel
        run: |
          python -m pip install numpy ml_dtypes
          python -m pip install --no-index --only-binary :all: --find-links dist sardonyx
          sardonyx run examples/digits/digits.onnx -i examples/digits/seven.png
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.system }}
          path: dist
