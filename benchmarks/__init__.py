"""Timings beside peers. Run one module with `python -m benchmarks.NAME`."""
