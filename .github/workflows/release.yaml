# For a tag such as v0.2.0, builds the wheel, the archive and the image, pushes the image, and drafts
# a release with the files. Run by hand, it builds the same and publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  packages:
    runs-on: ubuntu-24.04
    container:
      image: docker.io/library/debian:12
      options: --privileged # The trial on an old glibc mounts file systems.
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the package's version
        if: github.event_name == 'push'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - run: ./dev package
      - name: Train with the wheel and the archive on glibc 2.28
        run: |
          .venv/bin/python -m pip install --quiet torch
          tools/package/manylinux/try_on_old_glibc.sh --torch
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/uopd-*
          if-no-files-found: error

  image:
    needs: packages
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - run: docker build -f deploy/Dockerfile -t uopd .
      - name: Push
        if: github.event_name == 'push'
        env:
          TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker tag uopd "$image"
          docker push "$image"

  release:
    if: github.event_name == 'push'
    needs: [packages, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum uopd-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag \
            --notes "See CHANGELOG.md." uopd-* SHA256SUMS
