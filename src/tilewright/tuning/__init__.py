"""Checking, timing and searching. All that touches the GPU runs in a subprocess that can be restarted."""
