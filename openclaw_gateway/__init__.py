"""The ready-to-run project around the `openclaw_a2a` app."""
