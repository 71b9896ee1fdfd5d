from django.apps import AppConfig


class StandinsConfig(AppConfig):
    name = "project.standins"
    verbose_name = "Stand-ins for outside services"
