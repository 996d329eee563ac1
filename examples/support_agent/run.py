"""Two simulated days at a shop's support desk, with a night's learning between them."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).parent
TURNS = ["Where is order {order}?", "It came broken, and I want my money back.", "That is all."]
SERVERS = 3


def nightschool(home: Path, *arguments: str) -> str:
    """Run a command on the example's own store, whichever one your shell names."""
    env = os.environ | {"NIGHTSCHOOL_HOME": str(home), "NIGHTSCHOOL_DATABASE_URL": ""}
    return subprocess.check_output([sys.executable, "-m", "nightschool", *arguments], env=env, text=True)


@contextmanager
def container(program: str, url: str) -> Iterator[subprocess.Popen[str]]:
    """A process with a throwaway home. The store's URL is all that it shares with the others."""
    with TemporaryDirectory() as home:
        env = os.environ | {"NIGHTSCHOOL_HOME": home, "NIGHTSCHOOL_DATABASE_URL": url}
        command = [sys.executable, HERE / program]
        with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            yield process
    if process.returncode:
        sys.exit(f"{program} failed")


def day(url: str, orders: range) -> str:
    """Hold a conversation about each order, with each of its turns on another server, and then send the feedback."""
    histories = {order: [] for order in orders}
    satisfied = dict.fromkeys(orders, False)
    with ExitStack() as stack:
        servers = [stack.enter_context(container("agent.py", url)) for _ in range(SERVERS)]
        for turn, message in enumerate(TURNS):
            for number, server in enumerate(servers):
                batch = orders[(number + turn) % SERVERS :: SERVERS]
                requests = [
                    {
                        "ticket": f"ticket-{order}",
                        "message": message.format(order=order),
                        "history": histories[order],
                        "last": message == TURNS[-1],
                    }
                    for order in batch
                ]
                print(json.dumps(requests), file=server.stdin, flush=True)
                for order, reply in zip(batch, json.loads(server.stdout.readline()), strict=True):
                    histories[order] = reply["history"]
                    satisfied[order] |= "refunded" in reply["answer"]
    with container("feedback.py", url) as help_desk:
        json.dump({f"ticket-{order}": satisfied[order] for order in orders}, help_desk.stdin)
    return f"{sum(satisfied.values())} of {len(orders)} customers are satisfied."


def main(home: Path) -> None:
    try:
        print("Starting a store and a Prefect server.")
        nightschool(home, "up", "--detach", "--port", "0", "--config", str(HERE / "nightschool.toml"))
        url = json.loads(nightschool(home, "logins", "create", "--project", "shop", "--json"))["url"]
        print("Day 1:", day(url, range(100, 160)))
        print("Night: the cycle learns from the day.")
        nightschool(home, "run", "cycle")
        print(nightschool(home, "errors", "list"), nightschool(home, "routing", "show"), sep="\n")
        print("Day 2:", day(url, range(200, 260)))
    finally:
        nightschool(home, "down")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder in which to keep the store")
    keep = parser.parse_args().keep
    if keep and keep.exists():
        parser.error(f"{keep} exists; name a new folder")
    with TemporaryDirectory() as folder:
        main(keep or Path(folder))
