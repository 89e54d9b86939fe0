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
env:
  MACOSX_DEPLOYMENT_TARGET: "14.0"
jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        # Linux's builds need a glibc no older than the builder's, so that is Debian 12, whatever
        # becomes of the runners. Windows's wheels are cross-compiled there too.
        include:
          - {system: linux, os: ubuntu-24.04, container: "python:3.12-bookworm", flags: ""}
          - {system: windows, os: ubuntu-24.04, container: "python:3.12-bookworm", flags: --windows}
          - {system: macos, os: macos-26, container: "", flags: ""}
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - if: matrix.container == ''
        uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - if: matrix.system == 'windows'
        run: apt-get update && apt-get install -y g++-mingw-w64-x86-64-posix
      # Debian's headers are too old, and its glslc lacks the extensions for matrix cores.
      - if: matrix.system != 'macos'
        uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-root-path: /opt/mamba
          environment-name: vulkan
          # A later glslang writes shaders that SPIRV-Tools 2026.2 cannot optimise.
          create-args: shaderc glslang=16.2 libvulkan-headers libvulkan-loader spirv-headers
          init-shell: none
      - run: python packaging/build_wheels.py ${{ matrix.flags }}
        env:
          VULKAN_SDK: /opt/mamba/envs/vulkan
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.system }}
          path: dist/*.whl
  bundle:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: linux, os: ubuntu-24.04, container: "python:3.12-bookworm"}
          - {system: windows, os: windows-2025, container: ""}
          - {system: macos, os: macos-26, container: ""}
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - if: matrix.container == ''
        uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v7
        with:
          name: wheels-${{ matrix.system }}
          path: wheels
      # It ends by running the main job with the frozen program, on our kernels.
      - run: python packaging/build_bundle.py wheels/*.whl
      - uses: actions/upload-artifact@v6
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
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
