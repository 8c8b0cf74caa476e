# On a tag such as v0.1.0: builds the wheel, tries it, and attaches it to the tag's release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # The oldest that the wheel serves.
          python-version: "3.10"
      - name: Install Rust
        run: rustup default 1.95.0
      - name: Build
        run: python/build-wheel dist
      - name: Check that the tag is the wheel's version
        run: ls dist/esm_infer-"${GITHUB_REF_NAME#v}"-*.whl
      - name: Test
        run: |
          pip install dist/*.whl pytest biopython pandas 'zarr<3'
          pytest python/tests
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl

  attach:
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: wheel
      - name: Attach the wheel
        run: |
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          gh release upload "$GITHUB_REF_NAME" ./*.whl
