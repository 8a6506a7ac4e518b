"""The A2A protocol: wire types, states, errors and the 0.3 translation. No Django and no I/O."""
