"""Runs one page's Python as the `models.py` of an app named `shop`, and then its tests."""

import ast
import sys
from pathlib import Path

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection

from tests import settings as test_settings
from tests.manual.blocks import blocks


def set_up(directory):
    (directory / "shop").mkdir()
    for name in ("__init__.py", "models.py"):
        (directory / "shop" / name).touch()
    sys.path.insert(0, str(directory))
    given = {name: value for name, value in vars(test_settings).items() if name.isupper()}
    ours = [app for app in given["INSTALLED_APPS"] if not app.startswith(("tests.", "project."))]
    settings.configure(
        **{**given, "INSTALLED_APPS": [*ours, "shop"], "ROOT_URLCONF": "shop.models"}
    )
    django.setup()
    namespace = vars(sys.modules["shop.models"])
    namespace.update(INSTALLED_APPS=[], DATABASES={"default": {}}, urlpatterns=[])
    call_command("migrate", verbosity=0, skip_checks=True)
    return namespace


def create_new_tables():
    existing = connection.introspection.table_names()
    for model in apps.get_app_config("shop").get_models():
        if model._meta.db_table not in existing:
            with connection.schema_editor() as editor:
                editor.create_model(model)
            call_command("migrate", verbosity=0, skip_checks=True)  # For its permissions.


def main(page, directory):
    namespace = set_up(directory)
    for language, code, line in blocks(page):
        if language == "python":
            for statement in ast.increment_lineno(ast.parse(code), line).body:
                exec(compile(ast.Module([statement], []), page, "exec"), namespace)
                create_new_tables()
    call_command("check", "shop")
    for name, test in list(namespace.items()):
        if name.startswith("test_"):
            test()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
