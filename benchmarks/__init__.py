"""The same work on this engine and on its peers. See README.md for the method."""
