from django.core.management.commands import migrate


class Command(migrate.Command):
    def handle(self, *args, **options):
        # Django creates the tables of apps without migrations first, so on PostgreSQL a test
        # model could have no foreign key to a migrated one, such as the user.
        if options["run_syncdb"] and not options["app_label"]:
            super().handle(*args, **{**options, "run_syncdb": False})
        super().handle(*args, **options)
