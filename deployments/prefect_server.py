"""The embedded Prefect server: on loopback, behind a password, and blind to the user's own Prefect settings."""

import os
import secrets
import socket
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from nightschool.deployments import processes
from nightschool.exceptions import NightschoolError
from nightschool.home import Home

HOST = "127.0.0.1"
HEARTBEAT_SECONDS = 30
START_SECONDS = 120


@dataclass(frozen=True)
class Server:
    home: Home
    port: int

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def login_file(self) -> Path:
        return self.home.folder("prefect") / "login"

    def login(self) -> str:
        """`admin:<password>`, made on first use and readable only by the home's owner."""
        self.login_file.touch(mode=0o600)
        if not self.login_file.read_text().strip():
            self.login_file.write_text(f"admin:{secrets.token_urlsafe(18)}\n")
        return self.login_file.read_text().strip()

    def environment(self) -> dict[str, str]:
        """The environment of the server, and of every process that talks to it."""
        folder, login = self.home.folder("prefect"), self.login()
        prefect = {
            "HOME": str(folder),
            "PROFILES_PATH": str(folder / "profiles.toml"),
            "API_URL": f"{self.url}/api",
            "API_AUTH_STRING": login,
            "SERVER_API_AUTH_STRING": login,
            "SERVER_API_CSRF_PROTECTION_ENABLED": "true",
            "SERVER_API_CORS_ALLOWED_ORIGINS": self.url,
            "SERVER_UI_API_URL": "/api",
            "SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
            "SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "SERVER_ANALYTICS_ENABLED": "false",
            "SERVER_EPHEMERAL_ENABLED": "false",
            "SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
            "CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
            "TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
            "FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS),
        }
        # A proxy would be sent the password, and has no business with loopback.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith("PREFECT_") and not name.upper().endswith("_PROXY")
        }
        own = {f"PREFECT_{name}": value for name, value in prefect.items()}
        return inherited | self.home.environment() | own | {"DO_NOT_TRACK": "1"}

    def start(self, *, temporary: bool = False) -> subprocess.Popen[bytes]:
        """Start the server without waiting for it. A temporary one has no UI and schedules nothing."""
        off = ("PREFECT_SERVER_UI_ENABLED", "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED") if temporary else ()
        command = ("prefect", "server", "start", "--host", HOST, "--port", str(self.port))
        return processes.spawn(self.home, "server", command, self.environment() | dict.fromkeys(off, "false"))

    def get(self, path: str) -> Any:
        user, _, password = self.login().partition(":")
        # Plain HTTP, so no certificates are loaded.
        with httpx.Client(auth=(user, password), trust_env=False, verify=False) as client:
            return client.get(f"{self.url}/api{path}").raise_for_status().json()

    def wait_for(self, condition: Callable[[], object], process: subprocess.Popen[bytes]) -> None:
        """Wait for something that needs the server, and say why if the server's `process` ends first."""
        processes.wait_until(lambda: process.poll() is not None or condition(), START_SECONDS)
        if process.poll() is not None:
            log = processes.log_path(self.home, "server")
            raise NightschoolError(f"the Prefect server stopped: {processes.last_line(log)} (see {log})")

    def answers(self) -> bool:
        try:
            return bool(self.get("/health"))
        except httpx.HTTPError:
            return False


def claim_port(port: int = 0) -> int:
    """Check that a port is free, or with 0 find one that is."""
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise NightschoolError(f"cannot listen on port {port} ({cause}); choose another with --port") from None
