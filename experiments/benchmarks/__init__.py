"""Speed, as ratios to peers measured side by side. Run as python -m experiments.benchmarks.NAME."""
