"""Settings of the tests, and of the subprocesses that they start.

DATABASE_URL names the database; without it, SQLite in a temporary file, which a subprocess can
share. TEST_SETTINGS is a JSON object of overrides, whose dictionaries are merged into those here.
"""

import atexit
import json
import os
import pkgutil
import shutil
import tempfile
from pathlib import Path

import dj_database_url

BASE_DIR = Path(__file__).parents[1]


def _database():
    url = os.environ.get("DATABASE_URL")
    if not url:
        directory = tempfile.mkdtemp(prefix="workflows-sqlite-")
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        url = f"sqlite:///{directory}/db.sqlite3"
    database = dj_database_url.parse(url)
    if database["ENGINE"] == "django.db.backends.sqlite3":
        database["TEST"] = {"NAME": f"{database['NAME']}-test"}
        database["OPTIONS"] = {
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
        }
    return database


def _merge(target, overrides):
    for name, value in overrides.items():
        if isinstance(value, dict) and isinstance(target.get(name), dict):
            _merge(target[name], value)
        else:
            target[name] = value


SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
DATABASES = {"default": _database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
TIME_ZONE = "UTC"
USE_TZ = True

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_q",
    "workflows",
    "tests.support",
    "project.demo",
    "project.standins",
    "project.shop",
    "project.documents",
    "project.checkout",
    "project.travel",
    "project.subscriptions",
    *(
        f"tests.apps.{module.name}"
        for module in pkgutil.iter_modules([str(BASE_DIR / "tests" / "apps")])
        if module.ispkg
    ),
]

MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

Q_CLUSTER = {
    "orm": "default",
    "broker_class": "workflows.broker.Broker",
    "timeout": 60,
    "retry": 120,
    "workers": 2,
}

_merge(globals(), json.loads(os.environ.get("TEST_SETTINGS", "{}")))
