"""The child process of `run`. It runs one flow and prints its artifact and its error as a JSON pair."""

import json
import sys
from typing import Any

from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterFlowRunId

from nightschool.deployments.prefect_client import wait_for_server
from nightschool.flows.catalog import FLOWS


def run(name: str, parameters: dict[str, Any]) -> tuple[str, str | None]:
    if (flow := FLOWS.get(name)) is None:
        return "", f"there is no flow {name!r}; choose from {', '.join(FLOWS)}"
    form = flow.parameters
    if extra := parameters.keys() - form.properties.keys():
        return "", f"{name} has no field {min(extra)!r}; it has {', '.join(form.properties) or 'none'}"
    if missing := [key for key in form.required if not str(parameters.get(key, "")).strip()]:
        return "", f"{name} needs {', '.join(missing)}"

    wait_for_server()
    state = flow(**parameters, return_state=True)
    own = ArtifactFilter(flow_run_id=ArtifactFilterFlowRunId(any_=[state.state_details.flow_run_id]))
    with get_client(sync_client=True) as client:
        artifact = "\n\n".join(
            str(artifact.data) for artifact in client.read_artifacts(artifact_filter=own) if artifact.type == "markdown"
        )
    cause = (state.message or state.name or "").split("NightschoolError: ", 1)[-1]
    return artifact, None if state.is_completed() else f"{name} failed: {cause}"


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1], json.loads(sys.argv[2]))))
