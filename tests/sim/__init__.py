"""Simulated CUDA libraries, and the reader of their ledgers."""
