FLOWS = ("variety", "workflows")


class LaggingReplica:
    """Records live on `flows` and users on `default`. The replica never gets a row."""

    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label in FLOWS else "default"

    def db_for_write(self, model, **hints):
        return "flows" if model._meta.app_label in FLOWS else "default"

    def allow_migrate(self, db, app_label, **hints):
        return (db != "default") == (app_label in FLOWS)
