"""One module for each action of `manage.py workflows`. The rules are in `operations`."""
