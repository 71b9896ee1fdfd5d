"""What users declare, and the frozen graph that is built from it."""
