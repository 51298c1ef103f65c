"""The `samebit` command, for tests that read what Python wrote."""

import json
import subprocess


def command_json(build, *arguments):
    result = subprocess.run([build / "samebit", *map(str, arguments), "--json"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
