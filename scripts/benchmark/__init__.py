"""The benchmark. Run it as `python -m scripts.benchmark`."""
