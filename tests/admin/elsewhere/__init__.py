"""A project with a user model of its own, and records on two databases."""
