"""Runs jobs and moves records. `executor` shows a job's whole life."""
