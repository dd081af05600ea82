name: Weekly checks

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        target: [test-oldest, test-cupy, test-release, test-install, docs]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          # The oldest libraries have no wheels for a newer Python.
          python-version: "3.11"
      - run: make ${{ matrix.target }}
