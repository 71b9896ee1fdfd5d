"""Settings of the demo, which serves only this machine."""

import os
from pathlib import Path

import dj_database_url

from project import generated

BASE_DIR = Path(__file__).parents[1]

SECRET_KEY = generated.secret("secret-key", 64)
DEBUG = True
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_q",
    "workflows",
    "project.demo",
    "project.standins",
    "project.shop",
    "project.documents",
    "project.checkout",
    "project.travel",
    "project.subscriptions",
]

Q_CLUSTER = {
    "orm": "default",
    "broker_class": "workflows.broker.Broker",
    "timeout": 60,
    "retry": 120,
    "workers": 2,
}

if url := os.environ.get("DATABASE_URL"):
    database = dj_database_url.parse(url)
else:
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": generated.DIRECTORY / "db.sqlite3"}
if database["ENGINE"] == "django.db.backends.sqlite3":
    # Several processes write to the file: they must queue for it, and not block its readers.
    database["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
    }
DATABASES = {"default": database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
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

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        "workflows": {"handlers": ["stderr"], "level": "INFO"},
        # An open shop page asks for news every second.
        "django.server": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
    },
}

ROOT_URLCONF = "project.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"
