# Publishes a tagged version. docs/releasing.md says what goes where.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

env:
  REGISTRY: ghcr.io

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      version: ${{ steps.version.outputs.version }}
      image: ${{ steps.image.outputs.image }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - name: Check the tag against the versions
        id: version
        run: |
          version=${GITHUB_REF_NAME#v}
          check() {
            found=$(sed -n "s/^$2 *[:=] *//p" "$1" | tr -d '"')
            if [ "$found" != "$version" ]; then
              echo "::error file=$1::The tag is $GITHUB_REF_NAME, but $2 in $1 is $found. Make them equal and tag again."
              exit 1
            fi
          }
          check gputop/__init__.py __version__
          check exporter/chart/Chart.yaml version
          check exporter/chart/Chart.yaml appVersion
          echo "version=$version" >> "$GITHUB_OUTPUT"

      - name: Name the image
        id: image
        run: echo "image=$REGISTRY/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"

      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"

      - name: Build and install the package
        id: package
        run: |
          python -m pip install --constraint constraints.txt hatchling
          python -m hatchling build
          python -m pip install --constraint constraints.txt dist/*.whl

      - name: Package the wheel's chart
        id: chart
        env:
          IMAGE: ${{ steps.image.outputs.image }}
        run: |
          gputop bundle bundle
          values=bundle/chart/values.yaml
          replace() {
            if ! grep --quiet --line-regexp "  $1: $2" "$values"; then
              echo "::error::The chart's values.yaml has no line '$1: $2'. Change the workflow to match it."
              exit 1
            fi
            sed --in-place "s|^  $1: $2\$|  $1: $3|" "$values"
          }
          replace repository localhost/gputop-exporter "$IMAGE"
          replace runbookUrl docs/runbooks.md "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/runbooks.md"
          helm package bundle/chart --destination bundle

      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: release
          path: |
            dist
            bundle/image
            bundle/*.tgz
          if-no-files-found: error

  test:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    container:
      # The tests unpack Debian 12's Prometheus and compile C, and this image has apt, cc and make.
      image: python:3.11-bookworm
      # They make a network namespace, and need an init process to reap the servers that they stop.
      options: --privileged --init
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
        with:
          node-version: "20"
      - run: apt-get update
      - run: .ci/run

  registry:
    needs: [build, test]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      packages: write
    env:
      IMAGE: ${{ needs.build.outputs.image }}
      VERSION: ${{ needs.build.outputs.version }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: release
      - uses: docker/setup-qemu-action@96fe6ef7f33517b61c61be40b68a1882f3264fb8 # v4.2.0
        with:
          platforms: arm64
      - uses: docker/setup-buildx-action@37fe631027851001ddb9b187196cc803df7f5f0e # v4.3.0

      - name: Push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker buildx build bundle/image --push --tag "$IMAGE:$VERSION" \
            --platform linux/amd64,linux/arm64 \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION"

      # Helm appends the chart's name, so this never has the image's name.
      - name: Push the chart
        id: push-chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm push "bundle/gputop-$VERSION.tgz" "oci://$IMAGE/charts"

  # Last, so that a release is never announced without its image and chart.
  release:
    needs: registry
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: release
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/*.whl dist/*.tar.gz --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
