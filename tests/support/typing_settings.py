"""The settings that mypy loads: the package alone, without the tests' apps."""

INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_q", "workflows"]
Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 120}
SECRET_KEY = "only-for-mypy"
