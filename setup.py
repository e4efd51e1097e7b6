import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "kerasrl/__init__.py").read_text())[0]
PRESET_PACKAGES = [f"kerasrl.configs.{path.name}" for path in sorted(HERE.glob("configs/*"))]

# Every floor is a version that the tests have been run on.
EXTRAS = {
    "remote": ["fsspec>=2026.9.0", "adlfs>=2026.8.0", "s3fs>=2026.9.0", "gcsfs>=2026.12.0"],
    "box2d": ["box2d>=2.3.10", "pygame-ce>=2.5"],
    "mujoco": ["gymnasium[mujoco]"],
    "ray": ["ray>=2.61.0"],
    "wandb": ["wandb>=0.32.0"],
}
DEVELOPMENT = [
    "hypothesis",
    "import-linter",
    "moto[server]",
    "mypy",
    "pygame-ce",
    "pytest",
    "pytest-xdist",
    "ruff",
    "types-psutil",
    "types-tqdm",
]

setup(
    name="kerasrl",
    version=VERSION,
    description="Deep reinforcement learning for Atari and Gymnasium, on TensorFlow and Keras 3",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["kerasrl", "kerasrl.*"]) + PRESET_PACKAGES,
    package_dir={"kerasrl": "kerasrl", "kerasrl.configs": "configs"},
    package_data={"": ["*.toml", "*.csv", "*.html", "py.typed"]},
    install_requires=[
        "absl-py>=2.5.1",
        "ale-py>=0.12.1",
        "cloudpickle>=3.1.3",
        "filelock>=4.7.0",
        "gymnasium>=1.4.0",
        "imageio-ffmpeg>=0.8.2",
        "jinja2>=3.1.6",
        "keras>=3.16.0",
        "matplotlib>=3.11.2",
        "numpy>=2.4.6",
        "opencv-python-headless>=5.1.0",
        "pillow>=13.0.0",
        "psutil>=7.2.2",
        "tensorboard>=2.22.0",
        "tensorflow>=2.22.0",
        "tqdm>=4.70.2",
        "zstandard>=0.26.0",
    ],
    extras_require={
        **EXTRAS,
        "all": [package for extra in ("remote", "ray", "wandb") for package in EXTRAS[extra]],
        "dev": DEVELOPMENT,
    },
    entry_points={"console_scripts": ["kerasrl = kerasrl.cli.main:main"]},
)
