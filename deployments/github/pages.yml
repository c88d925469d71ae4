# Publishes the dashboard on GitHub Pages. Copy it to .github/workflows/, and under Settings › Pages choose
# "GitHub Actions" as the source. Put the site's address in nightbench.toml, as `url` under [report].
#
# The site shows benchmark names, commits, package versions and the logs of failures. A Pages site is public, even
# from a private repository, unless your plan lets you restrict it.
name: dashboard

on:
  schedule:
    - cron: "30 6 * * *" # UTC; after the night has ended
  workflow_dispatch:

permissions:
  contents: read
  pages: write
  id-token: write

concurrency:
  group: dashboard

jobs:
  publish:
    runs-on: [self-hosted, nightbench] # with nightbench installed, and in reach of the store
    timeout-minutes: 20
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5 # for nightbench.toml
        with:
          persist-credentials: false
      - run: nightbench report --output _site
        env:
          NIGHTBENCH_STORE: ${{ vars.NIGHTBENCH_STORE }} # unless nightbench.toml names one outside the checkout
      - uses: actions/upload-pages-artifact@v4
        with:
          path: _site
      - id: deploy
        uses: actions/deploy-pages@v4
