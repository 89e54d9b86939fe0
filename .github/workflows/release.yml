# A tag makes a draft release, with two wheels and a bundle for each system.
# This workflow has never run. docs/limits.md says which of its commands have.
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
  wheels:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: linux, os: ubuntu-22.04, flags: ""}
          - {system: windows, os: ubuntu-24.04, flags: --windows}
          - {system: macos, os: macos-14, flags: --backend metal}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
      _PYTHON_HOST_PLATFORM: ${{ matrix.system == 'macos' && 'macosx-14.0-arm64' || 'linux-x86_64' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: matrix.system == 'windows'
        run: sudo apt-get update && sudo apt-get install -y g++-mingw-w64-x86-64-posix
      - run: python packaging/build_wheels.py ${{ matrix.flags }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.system }}
          path: dist/*.whl
  bundle:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: linux, os: ubuntu-22.04}
          - {system: windows, os: windows-2022}
          - {system: macos, os: macos-14}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: wheels-${{ matrix.system }}
          path: wheels
      - if: matrix.system == 'linux'
        run: sudo "$(command -v python)" packaging/system_packages.py
      # It ends by running the main job with the frozen program, on our kernels.
      - run: python packaging/build_bundle.py wheels/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: bundle-${{ matrix.system }}
          path: dist/*
  release:
    if: github.ref_type == 'tag'
    needs: bundle
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
