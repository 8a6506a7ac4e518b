"""What runs inside the servers that the benchmarks start."""
