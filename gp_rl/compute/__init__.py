"""Devices, threads, compiled loops and CUDA graphs."""
