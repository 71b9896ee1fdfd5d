"""Every fixed statement of the engine, and the transactions that they run in."""
