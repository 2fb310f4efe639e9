"""Start and stop a multi-worker deployment on this machine, bound to 127.0.0.1.

    python deploy/stack.py start --source DIRECTORY
    python deploy/stack.py stop

The services are an S3 store, Postgres, Redis, Dagster's webserver and daemon, and Celery workers.
Each has its own directory, and they communicate only over TCP, as they would on separate machines.
"""

import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import psutil
import yaml

DEPLOY_DIRECTORY = Path(__file__).resolve().parent
HOST, BUCKET = "127.0.0.1", "taxi"
CONDA_PACKAGES = {
    "postgres": "postgresql=18",
    "redis-server": "redis-server",
    "weed": "seaweedfs>=4.18",
}
STORE_PORT_NAMES = [
    f"{server}.port{suffix}"
    for server in ("s3", "master", "volume", "filer")
    for suffix in ("", ".grpc")
]
PORT_NAMES = ["ui", "postgres", "redis", "metricsPort", *STORE_PORT_NAMES]  # numbered consecutively
TIMEOUT_SECONDS = 120


class Stack:
    """The services whose data, logs and PID files are in one directory."""

    def __init__(self, directory: Path, port: int = 3300, worker_count: int = 2) -> None:
        self.directory = directory.resolve()
        self.ports = {name: port + offset for offset, name in enumerate(PORT_NAMES)}
        self.workers = [f"worker-{number + 1}" for number in range(worker_count)]
        self.root = f"s3://{BUCKET}/root"

    @cached_property
    def secret(self) -> str:
        """The password of the store, Postgres and Redis, generated once for each directory."""
        if not (file := self.directory / "secret").exists():
            _write_private_file(file, secrets.token_hex(16))
        return file.read_text()

    def get_shared_variables(self) -> dict[str, str]:
        """Return the environment variables that every service and client shares."""
        redis = f"redis://:{self.secret}@{HOST}:{self.ports['redis']}"
        postgres = f"dagster:{self.secret}@{HOST}:{self.ports['postgres']}/postgres"
        return {
            "TAXI_ASSETS_ROOT": self.root,
            "TAXI_ASSETS_UI_URL": f"http://{HOST}:{self.ports['ui']}",
            "DAGSTER_POSTGRES_URL": f"postgresql+psycopg2://{postgres}",
            "DAGSTER_DISABLE_TELEMETRY": "1",
            "CELERY_BROKER_URL": f"{redis}/0",
            "CELERY_RESULT_BACKEND": f"{redis}/1",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "taxi-assets",
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def prepare_environment(self, name: str) -> dict[str, str]:
        """Write the DAGSTER_HOME of service `name`, and return its complete environment.

        The user's own `AWS_*` variables are excluded.
        """
        home = self.directory / name
        home.mkdir(parents=True, exist_ok=True)
        config = yaml.safe_load((DEPLOY_DIRECTORY / "dagster.yaml").read_text())
        config["concurrency"]["runs"]["max_concurrent_runs"] = len(self.workers)
        (home / "dagster.yaml").write_text(yaml.safe_dump(config))
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
        overrides = {"DAGSTER_HOME": str(home), "XDG_STATE_HOME": str(home)}
        return inherited | self.get_shared_variables() | overrides

    def start(self, settings: Sequence[str] = ()) -> None:
        self.start_store()
        self.start_postgres()
        self.start_redis()
        self.start_dagster(settings)
        for name in self.workers:
            self.start_worker(name)

    def start_store(self) -> None:
        # SeaweedFS serves the S3 API before its volumes accept data, so the probe writes an object.
        probe = (
            "import s3fs; store = s3fs.S3FileSystem(); "
            f"store.makedirs('{BUCKET}', exist_ok=True); store.pipe('{BUCKET}/.up', bytes(9999))"
        )
        options = {
            "dir": ".",
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 1000,
            "volume.preStopSeconds": 0,
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
        } | {name: self.ports[name] for name in ("metricsPort", *STORE_PORT_NAMES)}
        self._spawn(
            "store",
            [
                self._find_program("weed"),
                "server",
                *(f"-{key}={value}" for key, value in options.items()),
            ],
            lambda: (
                self._is_listening("s3.port") and self._run_probe([sys.executable, "-c", probe])
            ),
        )

    def start_postgres(self) -> None:
        bin_directory, data = (
            self._find_program("postgres").resolve().parent,
            self.directory / "postgres/data",
        )
        # Postgres refuses to run as root.
        user: dict[str, Any] = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        if not (data / "PG_VERSION").exists():
            _write_private_file(password := data.with_name("password"), self.secret)
            for path in (data.parent, password) if user else ():
                shutil.chown(path, "nobody")
            initdb = [bin_directory / "initdb", data, "-U", "dagster", "-A", "scram-sha-256"]
            initdb += ["--pwfile", password, "--encoding=UTF8", "--no-locale"]
            try:
                subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, cwd="/", **user)
            except PermissionError, subprocess.CalledProcessError:
                message = "initdb failed."
                if user:
                    message += f" User `nobody` needs access to {bin_directory} and --directory."
                raise click.ClickException(message) from None
        address = ["-h", HOST, "-p", str(self.ports["postgres"])]
        self._spawn(
            "postgres",
            [bin_directory / "postgres", "-D", data, "-k", "", *address],
            lambda: self._run_probe([bin_directory / "pg_isready", *address]),
            **user,
        )

    def start_redis(self) -> None:
        lines = [f"bind {HOST}", f"port {self.ports['redis']}", f"requirepass {self.secret}"]
        _write_private_file(config := self.directory / "redis/redis.conf", "\n".join(lines))
        command = [self._find_program("redis-server"), config]
        self._spawn("redis", command, lambda: self._is_listening("redis"))

    def start_dagster(self, settings: Sequence[str] = ()) -> None:
        command = [sys.executable, "-m", "taxi_assets", "ui", "--port", str(self.ports["ui"])]
        self._spawn("dagster", [*command, *settings], lambda: self._is_listening("ui"))

    def start_worker(self, name: str) -> None:
        command = [sys.executable, "-m", "celery", "-A", "dagster_celery.app", "worker"]
        self._spawn(
            name,
            [*command, "--hostname", name, "--loglevel", "INFO", "--without-mingle"],
            lambda: f"{name} ready." in self.get_log_path(name).read_text(),
            # Ten attempts retry a request through a store outage of about one minute.
            {"PYTHONPATH": str(DEPLOY_DIRECTORY), "AWS_MAX_ATTEMPTS": "10"},
        )

    def get_log_path(self, name: str) -> Path:
        return self.directory / f"{name}.log"

    def list_processes(self, name: str) -> list[psutil.Process]:
        """Return the main process of service `name`, followed by its descendants."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, create_time = (self.directory / f"{name}.pid").read_text().split()
            main_process = psutil.Process(int(pid))
            # The creation time detects a reused PID.
            if abs(main_process.create_time() - float(create_time)) < 2 and _is_alive(main_process):
                return [main_process, *main_process.children(recursive=True)]
        return []

    def list_running_services(self) -> list[str]:
        """Return the names of the running services, in start order."""
        files = sorted(self.directory.glob("*.pid"), key=lambda file: file.stat().st_mtime_ns)
        return [file.stem for file in files if self.list_processes(file.stem)]

    def stop(self, *names: str, grace_seconds: float = 10) -> None:
        """Stop the services `names`, or all: SIGINT, then SIGKILL after `grace_seconds`."""
        for name in names or reversed(self.list_running_services()):
            processes = self.list_processes(name)
            if processes and grace_seconds:
                processes[0].send_signal(signal.SIGINT)
                _wait_for_exit(processes[:1], grace_seconds)
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            _wait_for_exit(processes, TIMEOUT_SECONDS)
            (self.directory / f"{name}.pid").unlink(missing_ok=True)

    def _spawn(
        self,
        name: str,
        command: Sequence[str | Path],
        is_ready: Callable[[], bool],
        variables: dict[str, str] | None = None,
        **options: Any,
    ) -> None:
        environment = self.prepare_environment(name) | (variables or {})
        log_path = self.get_log_path(name)
        with log_path.open("w") as log:
            process = psutil.Popen(
                command,
                env=environment,
                cwd=self.directory / name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        (self.directory / f"{name}.pid").write_text(f"{process.pid} {process.create_time()}")
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                tail = "\n".join(log_path.read_text().splitlines()[-10:])
                raise click.ClickException(f"{name} did not start. End of {log_path}:\n{tail}")
            time.sleep(0.2)

    def _find_program(self, name: str) -> Path:
        """Return the path of `name`, and install it from conda-forge if it is not on PATH."""
        prefix = self.directory / "servers"
        if path := shutil.which(name) or shutil.which(name, path=prefix / "bin"):
            return Path(path).absolute()
        if not shutil.which("micromamba"):
            raise click.ClickException(f"{name} is not on PATH. Install it, or micromamba.")
        install = ["micromamba", "create", "-qy", "-p", str(prefix), "--override-channels"]
        if subprocess.run([*install, "-c", "conda-forge", *CONDA_PACKAGES.values()]).returncode:
            raise click.ClickException(f"micromamba could not install {name}. Put it on PATH.")
        return prefix / "bin" / name

    def _is_listening(self, port: str) -> bool:
        with socket.socket() as client:
            return client.connect_ex((HOST, self.ports[port])) == 0

    def _run_probe(self, command: Sequence[str | Path]) -> bool:
        result = subprocess.run(
            command, env=self.prepare_environment("client"), capture_output=True
        )
        return result.returncode == 0

    def list_busy_ports(self) -> list[int]:
        busy_ports = []
        for port in self.ports.values():
            try:
                socket.create_server((HOST, port)).close()
            except OSError:
                busy_ports.append(port)
        return busy_ports


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        # A zombie's other threads hold its ports until they have exited too.
        has_exited = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return bool(process.is_running() and not has_exited)
    return False


def _wait_for_exit(processes: list[psutil.Process], timeout_seconds: float) -> None:
    deadline = time.monotonic() + timeout_seconds
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)


def _write_private_file(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(0o600)
    file.write_text(text)


directory_option = click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEPLOY_DIRECTORY.parent / "data" / "stack",
    help="Directory for the services' data and logs.  [default: data/stack]",
)


@click.group(help=__doc__.splitlines()[0])
def main() -> None:
    pass


@main.command()
@directory_option
@click.option("--workers", type=click.IntRange(1), default=2, show_default=True)
@click.option(
    "--port",
    type=click.IntRange(1024, 65536 - len(PORT_NAMES)),
    default=3300,
    show_default=True,
    help=f"Port of the UI. The other services use the next {len(PORT_NAMES) - 1} ports.",
)
@click.option("--service", help="Same as for `taxi-assets backfill`.")
@click.option("--source", help="Same as for `taxi-assets backfill`.")
def start(
    directory: Path, workers: int, port: int, service: str | None, source: str | None
) -> None:
    """Start all services. Data from an earlier start is kept."""
    stack = Stack(directory, port, workers)
    if stack.list_running_services():
        raise click.ClickException(f"The stack in {stack.directory} is running. Stop it first.")
    if busy_ports := stack.list_busy_ports():
        raise click.ClickException(f"Port {busy_ports[0]} is in use. Pass a different --port.")
    if source and "://" not in source:
        source = str(Path(source).expanduser().resolve())
    settings = {"service": service, "source": source}
    try:
        stack.start([f"--{key}={value}" for key, value in settings.items() if value])
    except BaseException:
        stack.stop()
        raise
    variables = stack.get_shared_variables() | {
        "DAGSTER_HOME": stack.prepare_environment("client")["DAGSTER_HOME"]
    }
    lines = ["unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_S3\n"]
    lines += [f"export {key}={shlex.quote(value)}\n" for key, value in variables.items()]
    _write_private_file(stack.directory / "env", "".join(lines))
    click.echo(f"The UI for {stack.root} is at http://{HOST}:{port}. To configure a shell, run:")
    click.echo(f"  . {shlex.quote(str(stack.directory / 'env'))}")


@main.command()
@directory_option
def stop(directory: Path) -> None:
    """Stop all services, and keep their data."""
    stack = Stack(directory)
    services = stack.list_running_services()
    stack.stop()
    click.echo(
        f"Stopped {', '.join(services)}."
        if services
        else f"No service is running in {stack.directory}."
    )


if __name__ == "__main__":
    main()
