# Untried: this workflow has never run, and neither has Draftscope on Windows or macOS.
name: Test and bundle
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: sudo .ci/run
  bundle:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-22.04, backend: cpu}
          - {os: windows-2022, backend: cpu}
          - {os: macos-14, backend: metal}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: runner.os == 'Linux'
        run: sudo "$(command -v python)" packaging/system_packages.py
      - run: python packaging/build_bundle.py --backend ${{ matrix.backend }}
      - uses: actions/upload-artifact@v4
        with:
          name: draftscope-${{ matrix.os }}
          path: dist/*
