"""What `cmake --install` leaves is enough for a project of someone else's."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved since")


@pytest.mark.usefixtures("samebit")
def test_the_examples_build_with_find_package(prefix):
    output_of("cmake", "-S", ROOT / "examples", "-B", "example", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "example")
    assert output_of("example/linear_layer").count("same bits") == 2
    assert "same bits" in output_of("example/conv_layer")
    assert "same bits" in output_of("example/paged_decode")
    cold, warm = (output_of("example/own_kernel") for _ in range(2))
    assert "by pairs of rows: wrong output" in cold
    assert (cold.count("from the store"), warm.count("from the store")) == (1, 2)

    written = output_of("example/own_schedule")
    sound, racy = written.split("without the second barrier:")
    assert sound.count(": 0 findings") == 3
    assert "gives the CPU's bits" in sound
    assert re.search(r"barriers: (faster|eliminated)\n  ring: (faster|eliminated)", sound)
    assert "overwrite race [a_tile]" in racy

    output_of("example/record_run", "run.trace")
    assert "recorded bits: 3 calls" in output_of(prefix / "bin/samebit", "replay", "run.trace", "--device", "cpu")


def test_the_program_runs(prefix):
    assert output_of(prefix / "bin/samebit", "--version").startswith("samebit ")


def test_the_library_exports_the_public_api_and_nothing_else(prefix):
    (library,) = prefix.glob("**/libsamebit.so")
    symbols = output_of("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library).splitlines()
    exported = {re.sub(r"^(typeinfo (name )?for )?samebit::(\w+).*", r"\3", symbol) for symbol in symbols}
    headers = "".join(header.read_text() for header in (prefix / "include/samebit").iterdir())
    functions = re.findall(r"^(?!class|enum|struct|using|namespace)\w\S* (\w+)\(", headers, re.MULTILINE)
    classes = {"Device", "Error", "GraphGuard", "MatmulSchedule", "Memory", "Recorder", "Tensor", "Variants"}
    assert exported == {*classes, "PackedWeight", "RowQuery", *functions}
