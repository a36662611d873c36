"""Benchmarks. Each bench_*.py is a program; the rest is what they share."""
