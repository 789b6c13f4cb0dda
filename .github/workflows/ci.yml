name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.14"]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: .ci/run
        env:
          UV_PYTHON: ${{ matrix.python }}

  # The outputs in the docs come from Linux and the newest versions, so these jobs only run their code.
  test:
    name: ${{ matrix.os }}, ${{ matrix.resolution }} versions
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, resolution: lowest-direct }
          - { os: macos-latest, resolution: highest }
          - { os: windows-latest, resolution: highest }
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install uv
      - run: uv pip install --system --resolution ${{ matrix.resolution }} --editable ".[test]"
      - run: pytest -n 2 --outputs=ignore

  # With the public data sets at hand, no page of the docs is skipped.
  coverage:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install uv
      - run: uv pip install --system --editable ".[test]"
      - name: Download the public data sets
        run: python -c "from variode.datasets import *; her2(), liver(), melanoma(), osmfish(), tnbc()"
      - run: pytest -n 2 --cov
      - run: coverage report --format=markdown >> "$GITHUB_STEP_SUMMARY"
