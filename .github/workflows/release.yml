# Publishes to PyPI when a GitHub release is published. No token is stored: name this file and the environment "pypi"
# as the project's trusted publisher there.
name: Release

on:
  release:
    types: [published]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install build twine && python -m build && twine check --strict dist/*
        env:
          VARIODE_REPOSITORY: ${{ github.server_url }}/${{ github.repository }} # for the description's links
      - name: The tag names the version that was built
        run: test -f "dist/variode-${GITHUB_REF_NAME#v}.tar.gz"
      - name: The wheel runs the example by itself
        run: pip install dist/*.whl && python examples/quickstart.py
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist/

  publish:
    needs: build
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist/
      - uses: pypa/gh-action-pypi-publish@release/v1
