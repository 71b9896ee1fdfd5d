"""The models that the peers work on, and the columns that every engine shares."""
