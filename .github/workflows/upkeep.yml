name: upkeep

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions: { contents: read }

jobs:
  entries:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - name: Make room for the largest environments
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: cargo build --locked --release
      - run: pip install uv
      - name: Try each entry of known.toml against a real import
        run: python tools/e2e/try_entries.py target/release/kernelfit "$RUNNER_TEMP/entries"
        # The wheels of all the cases together would not fit on the disk.
        env: { UV_NO_CACHE: "1" }

  catalog:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --locked --release
      - name: Measure the releases that have no row yet
        run: target/release/kernelfit catalog data/catalog/measured.txt
      - name: The same for conda-forge, where the repository's settings give its address
        if: vars.CONDA_CHANNEL_URL != ''
        run: target/release/kernelfit catalog data/catalog/measured.txt --conda-channel "$CHANNEL"
        env: { CHANNEL: "${{ vars.CONDA_CHANNEL_URL }}" }
      - name: Regenerate the table of PyTorch's builds
        run: cargo test --locked --lib
        env: { KERNELFIT_BLESS: "1" }
      # A new release of torch can fail the tests until it has its rows in declared.tsv. Its measurements are kept.
      - name: Collect the changes for review
        if: ${{ !cancelled() }}
        run: |
          git diff --stat >>"$GITHUB_STEP_SUMMARY"
          git diff >catalog.patch
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: { name: catalog, path: catalog.patch }
