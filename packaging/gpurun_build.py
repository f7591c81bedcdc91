"""Builds gpurun's binary and its wheel, for pip, uv and pipx (PEP 517) and for build.sh.

    gpurun_build.py version
    gpurun_build.py binary VERSION OUTPUT [PACKAGE]
    gpurun_build.py wheel VERSION DIRECTORY BINARY MANPAGE PLATFORM...

It needs Python 3.8 and Go, and no library.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
import io
import os
import platform
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

REPOSITORY = Path(__file__).absolute().parents[1]
PYTHON = REPOSITORY / "internal/user/pyhelper"
STATED_VERSION = "packaging/VERSION"  # only in a source archive, which has no git to ask
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def git(*args: str) -> str | None:
    """Its output, or None if it fails or this is no checkout."""
    if not (REPOSITORY / ".git").exists() or not shutil.which("git"):
        return None
    done = subprocess.run(["git", *args], cwd=REPOSITORY, text=True, capture_output=True)
    return done.stdout.strip() if done.returncode == 0 else None


def git_version() -> str | None:
    """Each form sorts after the versions before it, for dpkg too."""
    tag = git("describe", "--tags", "--match", "v[0-9]*")
    commit = git("rev-parse", "--short", "HEAD")
    if commit is None:
        return None
    version = f"0.0.0+{git('rev-list', '--count', 'HEAD')}.g{commit}"
    if tag is not None:
        version = re.sub(r"-(\d+)-(g[0-9a-f]+)$", r"+\1.\2", tag[1:]).replace("-", "~")
    return version + (".dirty" if git("diff", "--quiet", "HEAD") is None else "")


def source_version() -> str:
    """$VERSION is not read here: under pip it is more likely to be something else's."""
    if (REPOSITORY / STATED_VERSION).exists():
        return (REPOSITORY / STATED_VERSION).read_text().strip()
    return git_version() or "0+unknown"


def python_version(version: str) -> str:
    """Python writes 1.2~rc1 as 1.2rc1, and takes other words only after a plus."""
    public, rest = "0", version
    match = re.match(r"v?(\d+(?:\.\d+)*)(?:[~-](alpha|beta|a|b|rc)\.?(\d+))?", version)
    if match:
        public, rest = ".".join(str(int(n)) for n in match[1].split(".")), version[match.end():]
        if match[2]:
            public += {"alpha": "a", "beta": "b"}.get(match[2], match[2]) + str(int(match[3]))
    words = [str(int(word)) if word.isdigit() else word
             for word in re.findall(r"[a-z0-9]+", rest.lower())]
    return public + ("+" + ".".join(words) if words else "")


def source_date() -> int:
    stated = os.environ.get("SOURCE_DATE_EPOCH") or git("log", "-1", "--format=%ct")
    return int(stated or time.time())


def build_binary(version: str, output: str, package: str = ".",
                 env: dict[str, str] | None = None) -> None:
    subprocess.run(["go", "build", "-trimpath", "-buildvcs=false", "-tags", "urfave_cli_no_docs",
                    "-ldflags", f"-s -w -X gpurun/internal/cli.linkedVersion={version}",
                    "-o", os.path.abspath(output), package], cwd=REPOSITORY, env=env, check=True)


def metadata(version: str) -> bytes:
    template = (REPOSITORY / "packaging/METADATA").read_text()
    return template.replace("@VERSION@", python_version(version)).encode()


def write_wheel(version: str, directory: str, binary: str, manpage: str, *platforms: str) -> str:
    """Returns the file's name."""
    name = f"gpurun-{python_version(version)}"
    program, record = f"{name}.data/scripts/gpurun", f"{name}.dist-info/RECORD"
    sources = [*PYTHON.glob("gpurun/*.py"), *PYTHON.glob("hydra_plugins/*.py"),
               PYTHON / "gpurun/py.typed"]
    files = {str(path.relative_to(PYTHON)): path.read_bytes() for path in sorted(sources)}
    files[program] = Path(binary).read_bytes()  # a script that is not Python is installed as it is
    files[f"{name}.data/data/share/man/man1/gpurun.1.gz"] = Path(manpage).read_bytes()
    files[f"{name}.dist-info/licenses/LICENSE"] = (REPOSITORY / "LICENSE").read_bytes()
    files[f"{name}.dist-info/METADATA"] = metadata(version)
    files[f"{name}.dist-info/WHEEL"] = (
        "Wheel-Version: 1.0\nGenerator: gpurun\nRoot-Is-Purelib: false\n"
        + "".join(f"Tag: py3-none-{tag}\n" for tag in platforms)).encode()
    lines = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()

    wheel = f"{name}-py3-none-{'.'.join(platforms)}.whl"
    date = max(time.gmtime(source_date())[:6], (1980, 1, 1, 0, 0, 0))  # when zip's calendar begins
    with zipfile.ZipFile(Path(directory, wheel), "w") as archive:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path, date)
            entry.external_attr = (stat.S_IFREG | (0o755 if path == program else 0o644)) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def go_environment() -> dict[str, str]:
    """For this machine: with NVML if C can be compiled, and otherwise static."""
    if sys.platform != "linux" or platform.machine() not in ARCHITECTURES:
        sys.exit(f"gpurun runs on Linux, on x86_64 or aarch64; this is {platform.platform()}")
    if not shutil.which("go"):
        needed = re.findall(r"^go (\d+\.\d+)", (REPOSITORY / "go.mod").read_text(), re.M)[0]
        sys.exit(f"gpurun is written in Go, and there is no `go` on PATH. Install Go {needed} or "
                 "later, from https://go.dev/dl or with `conda install conda-forge::go`, "
                 "and try again.")
    env = {**os.environ, "GOOS": "linux", "GOARCH": ARCHITECTURES[platform.machine()],
           "GOWORK": "off", "CGO_ENABLED": "0"}
    compilers = [os.environ.get("CC", ""), "gcc", "cc", "clang"]
    compiler = next(filter(_compiles, compilers), None)
    if compiler is not None and os.environ.get("CGO_ENABLED") != "0":
        env.update(CGO_ENABLED="1", CC=compiler)
    return env


def _compiles(compiler: str) -> bool:
    """A compiler may have been installed without the C library's headers."""
    words = shlex.split(compiler)
    if not words or not shutil.which(words[0]):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "try.c").write_text("#include <dlfcn.h>\nint main(void) { return 0; }\n")
        return subprocess.run([*words, "try.c"], cwd=scratch, capture_output=True).returncode == 0


def build_wheel(wheel_directory: str, config_settings: object = None,
                metadata_directory: str | None = None) -> str:
    env, version = go_environment(), source_version()
    with tempfile.TemporaryDirectory() as stage:
        try:
            build_binary(version, stage, ".", env)
            build_binary(version, stage, "./packaging/manpage", env)
        except subprocess.CalledProcessError:
            sys.exit("gpurun could not be built; Go has said why, above")
        date = time.strftime("%Y-%m-%d", time.gmtime(source_date()))
        page = subprocess.check_output([f"{stage}/manpage", version, date])
        Path(stage, "page").write_bytes(gzip.compress(page, mtime=0))
        return write_wheel(version, wheel_directory, f"{stage}/gpurun", f"{stage}/page",
                           f"linux_{platform.machine()}")


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    version, listing = source_version(), git("ls-files", "-z")
    if listing is None:
        sys.exit("a source archive of gpurun is made from a git checkout")
    name = f"gpurun-{python_version(version)}"
    with tarfile.open(Path(sdist_directory, f"{name}.tar.gz"), "w:gz") as archive:
        for path in filter(None, listing.split("\0")):
            archive.add(REPOSITORY / path, f"{name}/{path}")
        for path, data in ("PKG-INFO", metadata(version)), (STATED_VERSION, version.encode()):
            entry = tarfile.TarInfo(f"{name}/{path}")
            entry.size, entry.mtime = len(data), source_date()
            archive.addfile(entry, io.BytesIO(data))
    return f"{name}.tar.gz"


def main(action: str = "", *args: str) -> None:
    if action == "version":
        print(git_version() or sys.exit("build.sh: this is no git checkout; set VERSION"))
    elif action == "binary":
        version, output, *package = args
        build_binary(version, output, package[0] if package else ".")
    elif action == "wheel":
        print(Path(args[1], write_wheel(*args)))
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
