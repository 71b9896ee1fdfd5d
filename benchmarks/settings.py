import dj_database_url

from benchmarks.spec import Spec

SPEC = Spec.current()

SECRET_KEY = SPEC.directory
USE_TZ = True
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "benchmarks.plain"]
DATABASES = {"default": dj_database_url.parse(SPEC.database, conn_max_age=None)}
if SPEC.database.startswith("sqlite"):
    DATABASES["default"]["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL",
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
    }

Q_CLUSTER = {"orm": "default", "workers": 2, "timeout": 60, "retry": 120}
if SPEC.engine == "workflows":
    INSTALLED_APPS += ["django_q", "workflows", "benchmarks.flows"]
    Q_CLUSTER["broker_class"] = "workflows.broker.Broker"
    WORKFLOWS = SPEC.tuning
elif SPEC.engine == "django-q2":
    INSTALLED_APPS += ["django_q"]
    Q_CLUSTER |= {"save_limit": -1, "recycle": 10**9, "log_level": "WARNING", **SPEC.tuning}
elif SPEC.engine == "procrastinate":
    INSTALLED_APPS += ["procrastinate.contrib.django"]
