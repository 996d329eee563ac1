"""The child process of `up` that serves every flow as a deployment and starts its runs."""

import asyncio
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from nightschool.deployments import schedules
from nightschool.deployments.prefect_client import wait_for_server
from nightschool.deployments.prefect_server import HEARTBEAT_SECONDS
from nightschool.exceptions import NightschoolError
from nightschool.flows.catalog import FLOWS
from nightschool.flows.maintenance import TAG
from nightschool.home import Home
from nightschool.models import settings
from nightschool.models.store import connect

_UPKEEP_SECONDS = 5
_RUNS_AT_ONCE = 4


async def serve(served: Path) -> None:
    """Touch `served` once the deployments and their schedules exist."""
    runner = Runner(name="nightschool", query_seconds=1, limit=_RUNS_AT_ONCE, pause_on_shutdown=False)
    async with get_client() as client:
        deployments = {name: await _register(runner, client, name) for name in FLOWS}
        await schedules.crash_stale_runs(client, list(deployments.values()))
        await schedules.watch_heartbeats(client, HEARTBEAT_SECONDS)
        applied = await _upkeep(client, deployments, None)
        served.touch()
        running = asyncio.create_task(runner.start())
        while not (await asyncio.wait([running], timeout=_UPKEEP_SECONDS))[0]:
            try:
                applied = await _upkeep(client, deployments, applied)
            except (NightschoolError, httpx.HTTPError, ObjectNotFound) as error:
                print(f"The schedules could not be checked: {error}", flush=True)
        running.result()


async def _register(runner: Runner, client: PrefectClient, name: str) -> UUID:
    deployment = await FLOWS[name].ato_deployment(name, tags=[TAG], entrypoint_type=EntrypointType.MODULE_PATH)
    with suppress(ObjectNotFound):
        # Registering would otherwise undo what operators have set in the UI.
        present = await client.read_deployment_by_name(f"{name}/{name}")
        deployment.paused, deployment.parameters = present.paused, present.parameters
        deployment.model_fields_set.discard("schedules")
    return await runner.aadd_deployment(deployment)


async def _upkeep(
    client: PrefectClient, deployments: dict[str, UUID], applied: settings.Schedules | None
) -> settings.Schedules:
    wanted = await asyncio.to_thread(_stored_schedules)
    if wanted != applied:
        for name, deployment in deployments.items():
            await schedules.set_schedule(client, deployment, wanted.cron(name), wanted.timezone)
    await schedules.collapse_missed_runs(client, list(deployments.values()))
    return wanted


def _stored_schedules() -> settings.Schedules:
    with connect() as store:
        return settings.load(store).schedules


if __name__ == "__main__":
    # The runner keeps a folder of a fixed name there. In /tmp, one user's would stop every other user's runner.
    tempfile.tempdir = str(Home.from_environment().folder("tmp"))
    wait_for_server()
    asyncio.run(serve(Path(sys.argv[1])))
