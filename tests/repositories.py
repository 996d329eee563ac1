"""Small git repositories."""

import os
import subprocess

SHOP = {
    "shop/billing.py": "from shop import ledger\n\ndef round_invoice(total):\n    return total\n",
    "shop/ledger.py": "def post(entry):\n    pass\n",
    "shop/parcels.py": "class Courier:\n    pass\n",
    "tests/test_parcels.py": "def test_it():\n    pass\n",
    "site/rates.toml": "zone = 1\n",
    "README.md": "Welcome\n",
}


class Repo:
    def __init__(self, path, files=None):
        self.path, self.clock = path, 1_700_000_000
        if not path.exists():
            path.mkdir()
            self.git("init", "-qb", "main", "--template=")
        if files:
            self.commit("Begin", files)

    def git(self, *arguments):
        who = {f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
        env = {
            "PATH": os.environ["PATH"],
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_COMMITTER_DATE": f"{self.clock} +0000",
            **who,
        }
        command = ["git", "-c", "maintenance.auto=false", "-C", self.path, *arguments]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, files):
        """None deletes a file."""
        for name, contents in files.items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            if contents is None:
                file.unlink()
            else:
                file.write_bytes(contents if isinstance(contents, bytes) else contents.encode())

    def commit(self, message, files=None):
        self.clock += 60
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "--allow-empty-message", "-m", message)

    def touch(self, message, *names):
        """Change the files without changing their words."""
        self.commit(message, {name: (self.path / name).read_bytes() + b"\n" for name in names})

    def move(self, message, old, new):
        self.commit(message, {new: (self.path / old).read_bytes() + b"\n", old: None})

    def clone(self, name, *options):
        self.git("config", "uploadpack.allowFilter", "true")
        self.git("clone", "-q", "--template=", *options, self.path.as_uri(), self.path.with_name(name))
        return Repo(self.path.with_name(name))
