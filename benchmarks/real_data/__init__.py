"""Compare the defaults with their peers on real data. Run `python -m benchmarks.real_data`."""
