"""The package as users get it: built from the working tree, and installed in fresh environments outside the checkout.

These tests need pip's index. The builds take the library's objects from ccache, which `make test` has filled.
"""

import os
import re
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import samebit

ROOT = Path(__file__).resolve().parents[2]
PROBLEM = "matmul:m=4,n=64,k=96,dtype=f32,trans_b=1"
INPUTS = ["--in=a=x.npy", "--in=b=weight.npy", "--set=trans_b=1"]
NVRTC_IN_WHEEL = {"cu12": "nvidia/cuda_nvrtc/lib", "cu13": "nvidia/cu13/lib"}

NUMPY_JOB = """
import importlib.util, numpy as np, samebit
assert importlib.util.find_spec("torch") is None
x, weight = np.load("x.npy"), np.load("weight.npy")
assert samebit.linear(x[1:2], weight).tobytes() == samebit.linear(x, weight)[1:2].tobytes()
np.save("out.npy", samebit.softmax(samebit.linear(x, weight)))
print(samebit.__file__)
"""

TORCH_JOB = """
import numpy as np, samebit, samebit.distributed, torch
x, weight = (torch.from_numpy(np.load(name)).requires_grad_() for name in ("x.npy", "weight.npy"))
out = samebit.linear(x, weight)
out.backward(torch.ones_like(out))
np.savez("out.npz", out=out.detach().numpy(), grad=x.grad.numpy())
print(samebit.__file__)
"""

COMPILE_JOB = "import samebit; samebit.replay('run.trace', 'cuda:0')"

DRIVER_MAJOR = """
import ctypes
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print(version.value // 1000)
"""


def run(*command, cwd=None, check=True, **variables):
    """Nothing of the checkout's settings reaches the command."""
    own = ("SAMEBIT_NVRTC", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if name not in own}
    environment |= {name: str(value) for name, value in variables.items()}
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def cmake_setting(build, name):
    found = re.search(rf"^{name}:\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found[1] if found else ""


class Environment:
    def __init__(self, python, folder):
        run(python, "-m", "venv", "--without-pip", folder)
        self.python, self.command = folder / "bin/python", folder / "bin/samebit"
        (self.site,) = folder.glob("lib/python*/site-packages")

    def install(self, *arguments, **options):
        return run(sys.executable, "-m", "pip", "--python", self.python, "install", *arguments, **options)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("package").resolve()


@pytest.fixture(scope="module")
def repository(work):
    """The URL of one that holds the working tree, with its uncommitted changes."""
    folder = work / "repository"
    run("git", "init", "--bare", folder)
    git = ["git", "--git-dir", folder, "--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Tree", cwd=ROOT)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def dist(build, work):
    """What `make wheel` leaves."""
    compiler = cmake_setting(build, "CMAKE_CXX_COMPILER")
    script = ROOT / "scripts/wheel.sh"
    run(script, build, sys.executable, work / "dist", cwd=ROOT, CXX=compiler, CCACHE_STATSLOG=work / "from_wheel.log")
    return work / "dist"


@pytest.fixture(scope="module")
def wheel(dist):
    (file,) = dist.glob("*.whl")
    return file


@pytest.fixture(scope="module")
def from_wheel(wheel, work):
    environment = Environment(sys.executable, work / "from wheel")
    environment.install(wheel)
    return environment


@pytest.fixture(scope="module")
def from_git(build, repository, work):
    """It uses the system's Python, which is often older than the one that runs the tests."""
    environment = Environment(build / "venv/bin/python", work / "from git")
    # As in scripts/wheel.sh. They change where the objects come from, and not what they are.
    variables = {"TMPDIR": work, "CCACHE_BASEDIR": work, "SKBUILD_BUILD_DIR": "build"}
    variables["CMAKE_CXX_COMPILER_LAUNCHER"] = cmake_setting(build, "CMAKE_CXX_COMPILER_LAUNCHER")
    variables |= {"CXX": cmake_setting(build, "CMAKE_CXX_COMPILER"), "CCACHE_STATSLOG": work / "from_git.log"}
    environment.install(repository, **variables)
    return environment


@pytest.fixture(params=["from_wheel", "from_git"])
def installed(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def operands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAMEBIT_CACHE", str(tmp_path / "store"))
    random = np.random.default_rng(0)
    x, weight = (random.standard_normal((rows, 96), np.float32) for rows in (4, 64))
    np.save("x.npy", x)
    np.save("weight.npy", weight)
    return x, weight


def test_ops_run_with_numpy_alone(installed, operands):
    assert Path(run(installed.python, "-c", NUMPY_JOB).stdout).is_relative_to(installed.site)
    assert np.load("out.npy").tobytes() == samebit.softmax(samebit.linear(*operands)).tobytes()


def test_the_command_tunes_checks_and_runs(installed, operands):
    run(installed.command, "tune", PROBLEM, "--budget=1s", "--device=cpu")
    assert "matmul" in run(installed.command, "cache", "list").stdout
    run(installed.command, "check", PROBLEM, "--device=cpu")
    run(installed.command, "run", "matmul", *INPUTS, "--device=cpu", "-o", "out.npy")
    assert np.load("out.npy").tobytes() == samebit.linear(*operands).tobytes()
    assert run(installed.command, "check", "absent.csv", check=False).returncode == 2


def test_the_command_ends_quietly_at_a_closed_pipe(from_wheel):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        assert subprocess.run([from_wheel.command, "--help"], stdout=closed).returncode == -signal.SIGPIPE


def test_the_version_is_cmakes(build, installed):
    version = cmake_setting(build, "CMAKE_PROJECT_VERSION")
    assert run(installed.command, "--version").stdout.split() == ["samebit", version]
    assert (installed.site / f"samebit-{version}.dist-info").is_dir()


@pytest.mark.parametrize("name", ["from_wheel", "from_git"])
def test_the_library_was_not_compiled_again(name, build, work, request):
    settings = [cmake_setting(build, f"CMAKE_{key}") for key in ("BUILD_TYPE", "CXX_COMPILER_LAUNCHER")]
    if settings != ["Release", "ccache"] or build.parent != ROOT:
        pytest.skip("only a Release build with ccache, directly below the checkout, shares its objects with a wheel")
    request.getfixturevalue(name)
    entries = re.findall(r"^# (\.\./src/(?!python/).*)\n((?:\w+\n)+)", (work / f"{name}.log").read_text(), re.MULTILINE)
    missed = [source for source, counters in entries if "cache_miss" in counters.split()]
    assert len(entries) > 100
    assert missed == [], "run `make everything` first; if ccache was cleared, remove the build folder"


def test_the_wheel_runs_beside_torch(wheel, operands, tmp_path):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", wheel)
    assert Path(run(sys.executable, "-c", TORCH_JOB, PYTHONPATH=tmp_path / "site").stdout).is_relative_to(tmp_path)
    found, (x, weight) = np.load("out.npz"), operands
    assert found["out"].tobytes() == samebit.linear(x, weight).tobytes()
    assert found["grad"].tobytes() == samebit.matmul(np.ones((4, 64), np.float32), weight).tobytes()


def test_the_wheel_holds_the_typed_package_and_nothing_else(wheel):
    assert ("-cp312-abi3-" in wheel.name) == (sys.version_info >= (3, 12))
    assert "manylinux" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not re.search(r"/$|\.dist-info/|^samebit\.libs/", name)}
    files = (file for file in (ROOT / "python").rglob("*") if file.suffix in (".py", ".pyi", ".typed"))
    sources = {str(file.relative_to(ROOT / "python")) for file in files}
    (module,) = (name for name in names if name.endswith(".so"))
    assert module.endswith(".abi3.so") == ("-abi3-" in wheel.name)
    assert {"samebit/py.typed", "samebit/_native.pyi"} <= sources
    assert names == {*sources, module, "samebit/samebit", "_samebit_command.py"}


def test_the_wheel_needs_only_the_c_and_cpp_runtimes(from_wheel):
    package = from_wheel.site / "samebit"
    for binary in (package / "samebit", *package.glob("*.so")):
        needed = dict(re.findall(r"(\w[\w+]*)\S* => (.*) \(", run("ldd", binary).stdout))
        outside = {name for name, path in needed.items() if not Path(path).is_relative_to(from_wheel.site)}
        assert {"libfmt", "libcrypto"} <= needed.keys()
        assert outside <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt", "libstdc++", "libz"}


def test_the_sdist_holds_sources_alone(dist):
    (file,) = dist.glob("*.tar.gz")
    with tarfile.open(file) as archive:
        names = [Path(*Path(member.name).parts[1:]) for member in archive if member.isfile()]
    assert {name.parts[0] for name in names if name.parts[1:]} == {"cmake", "docs", "include", "python", "src"}
    assert not [name for name in names if name.suffix in (".so", ".pyc", ".o")]


def test_a_build_without_its_libraries_names_them_all(repository, tmp_path):
    hidden = "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON"
    result = Environment(sys.executable, tmp_path / "bare").install(repository, check=False, CMAKE_ARGS=hidden)
    assert result.returncode != 0
    assert "apt-get install libfmt-dev libhwy-dev\n" in result.stderr
    assert "python3-dev" in result.stderr


def nvrtc_folders(result):
    """Where the loader found NVRTC and its builtins."""
    files = re.findall(r"calling init: (.*/libnvrtc[^/]*)$", result.stderr, re.MULTILINE)
    return {Path(file).name.split(".")[0]: Path(file).resolve().parent for file in files}


@pytest.mark.parametrize("extra", ["cu13", pytest.param("cu12", marks=pytest.mark.slow)])
@pytest.mark.usefixtures("operands")
def test_nvrtc_comes_from_nvidias_wheel(extra, build, wheel, tmp_path):
    """The mock driver runs no kernel, but samebit compiles its probe before it can tell."""
    driver = build / "tests/cuda/mock"
    if not (driver / "libcuda.so.1").exists():
        pytest.skip("needs the mock driver, which is built only with the CUDA toolkit's headers")
    if run(sys.executable, "-c", DRIVER_MAJOR, LD_LIBRARY_PATH=driver).stdout.strip() < extra[2:]:
        pytest.skip(f"the mock driver has the toolkit's version, which is too old for {extra}")
    environment = Environment(sys.executable, tmp_path / "with nvrtc")
    environment.install(f"{wheel}[{extra}]")
    folder = (environment.site / NVRTC_IN_WHEEL[extra]).resolve()
    traced = {"LD_LIBRARY_PATH": driver, "LD_DEBUG": "libs"}
    run(environment.command, "run", "matmul", *INPUTS, "--device=cpu", "--trace=run.trace", "-o", "out.npy")
    jobs = {
        "command": [environment.command, "replay", "run.trace", "--device=cuda:0"],
        "module": [environment.python, "-c", COMPILE_JOB],
    }
    for name, job in jobs.items():
        result = run(*job, check=False, SAMEBIT_CACHE=tmp_path / name, **traced)
        assert "cuda:0 failed the probe" in result.stderr
        assert nvrtc_folders(result) == {"libnvrtc": folder, "libnvrtc-builtins": folder}, name
        assert any(b"\x7fELF" in file.read_bytes() for file in (tmp_path / name).rglob("*") if file.is_file())

    result = run(*jobs["command"], check=False, SAMEBIT_NVRTC=tmp_path / "absent.so", **traced)
    assert nvrtc_folders(result) == {}
    assert "absent.so" in result.stderr
