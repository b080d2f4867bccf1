"""Self-contained HTML pages, with no script: a run's report, and a comparison."""
