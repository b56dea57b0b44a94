name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # Debian 12, whose packages the tests install. They load eBPF and make namespaces.
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: make test matrix
      - run: CI=true make guests

  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-26, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # Homebrew cannot clone a shallow repository.
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --profile minimal
      - run: cargo +1.95 build --locked -p profd -p profctl
      - name: Sample through the real kernel
        run: packaging/macos/sample.sh target/debug /tmp/profd-sample
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: records-${{ matrix.runner }}
          path: |
            /tmp/profd-sample/records.kdbuf
            /tmp/profd-sample/*.folded
            /tmp/profd-sample/log
      - name: Run it under launchd
        run: |
          sudo install -d /usr/local/bin
          sudo install target/debug/profd /usr/local/bin
          sudo install -m 644 packaging/macos/profd.plist /Library/LaunchDaemons
          sudo launchctl bootstrap system /Library/LaunchDaemons/profd.plist
          sleep 10 && sudo target/debug/profctl status
          sudo launchctl bootout system/profd
      - name: Install the formula
        run: |
          git checkout -B main
          brew tap-new --no-git local/profd
          sed "s|https://example.org/profd.git|file://$PWD|" packaging/macos/profd.rb \
            >"$(brew --repository local/profd)/Formula/profd.rb"
          brew install --HEAD local/profd/profd
          brew test local/profd/profd

  packages:
    strategy:
      matrix:
        include:
          - architecture: amd64
            runner: ubuntu-24.04
          - architecture: arm64
            runner: ubuntu-24.04-arm
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    # Programs need a glibc no newer than the one that they were built with.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y --no-install-recommends rpm
      - run: make deb rpm
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.architecture }}
          path: target/packages/*
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [test, packages]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: packages-*
          merge-multiple: true
      - name: Check that the tag names this version
        run: version=${GITHUB_REF_NAME#v} && ls "profd_${version//-/\~}"-*.deb
      - run: sha256sum -- *.deb *.rpm >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes -- *.deb *.rpm SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
