"""Measures the gateway beside the official SDKs. docs/performance.md has the method."""
