"""Timings beside the peers: `python -m benchmarks`."""
