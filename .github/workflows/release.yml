# Builds and tests the sdist and the wheels. For a tag such as v0.1.0, it also attaches them to a GitHub release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - run: pip install --group release
      - run: uv build --sdist
      - name: Check that the tag names the version
        if: github.ref_type == 'tag'
        run: ls "dist/ortgen-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  wheels:
    needs: sdist
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
    steps:
      - name: Keep the fixtures' line endings on Windows
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - run: pip install --group release
      - run: cibuildwheel --output-dir dist
      # Not cibuildwheel's test-command: its Linux image has glibc 2.28, and llguidance's wheels need 2.31.
      - name: Run the fast suite and the fuzzers on each wheel
        run: |
          for wheel in dist/*.whl; do
            python=$(cut -d - -f 3 <<<"$wheel")
            pytest=(uv run --no-project --isolated --python "$python" --with "${wheel}[test]" pytest -q)
            "${pytest[@]}"
            "${pytest[@]}" -n auto tests/fuzz
          done
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: [sdist, wheels]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
