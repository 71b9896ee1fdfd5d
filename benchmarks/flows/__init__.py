"""The same models as workflows."""
