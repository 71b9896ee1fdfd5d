import signal
import socket
import time

from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError, connection
from django.urls import reverse

from project import generated
from project.demo.processes import running
from project.demo.seed import seed
from project.shop.models import Order

HOST = "127.0.0.1"
OPERATOR = "operator"
LOG = generated.DIRECTORY / "demo.log"

BANNER = """
  Shop    {address}/
  Admin   {address}{admin}
  Login   {username} / {password}
  Log     {log}

Press Ctrl-C to stop the web server and the cluster.
"""


class Command(BaseCommand):
    help = "Migrates, seeds on the first run, then runs the web server and the cluster."
    stopping = False

    def add_arguments(self, parser):
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, port, **options):
        _require_free(port)
        try:
            connection.ensure_connection()
        except OperationalError as error:
            raise CommandError(f"Cannot open the database. Check DATABASE_URL.\n{error}") from error
        self.stdout.write(f"Preparing the {connection.display_name} database...")
        call_command("migrate", verbosity=0)
        password = _create_operator()
        if not Order.objects.exists():
            seed()
        connection.close()
        self._serve(port, password)

    def _serve(self, port, password):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._ask_to_stop)
        with (
            LOG.open("w") as log,
            running("qcluster", log=log) as cluster,
            running("runserver", "--noreload", f"{HOST}:{port}", log=log) as web,
        ):
            processes = {"cluster": cluster, "web server": web}
            self._watch(processes, until=lambda: _is_listening(port))
            if self.stopping:
                return
            self.stdout.write(
                BANNER.format(
                    address=f"http://{HOST}:{port}",
                    admin=reverse("admin:index"),
                    username=OPERATOR,
                    password=password,
                    log=LOG,
                )
            )
            self.stdout.flush()
            self._watch(processes, until=lambda: False)

    def _watch(self, processes, until):
        while not until():
            time.sleep(0.1)
            ended = [name for name, process in processes.items() if process.poll() is not None]
            if self.stopping:
                return
            if ended:
                raise CommandError(f"The {ended[0]} stopped:\n{LOG.read_text()[-3000:]}")

    def _ask_to_stop(self, *signal_and_frame):
        self.stopping = True


def _require_free(port):
    if not 0 < port < 65536:
        raise CommandError(f"PORT must be from 1 to 65535, not {port}.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise CommandError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another: make demo PORT=8123"
        ) from error


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _create_operator():
    password = generated.secret("password", 16)
    rights = {"is_active": True, "is_staff": True, "is_superuser": True}
    operator, _ = User.objects.update_or_create(username=OPERATOR, defaults=rights)
    # Setting the same password again would log the operator out.
    if not operator.check_password(password):
        operator.set_password(password)
        operator.save()
    return password
