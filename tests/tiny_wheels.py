"""Makes one-module wheels. It is also the build backend of the tests' repositories, which need no index."""

import zipfile
from pathlib import Path


def make_wheel(folder, name, version, code="", requires=()):
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    needs += "Provides-Extra: fast\n"
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    code = Path("lib.py").read_text()
    compile(code, "lib.py", "exec")
    requires = Path("requires.txt").read_text().split() if Path("requires.txt").exists() else []
    return make_wheel(wheel_directory, "lib", "1.0", code, requires).name
