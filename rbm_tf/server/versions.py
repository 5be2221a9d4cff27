"""Finds a model's versions: the subdirectories with integer names."""

from pathlib import Path

from rbm_tf.errors import InputError

type Fingerprint = frozenset[tuple[Path, int, int]]


def find_versions(base_path: Path) -> dict[int, Path]:
    """Returns the version directories in `base_path` by number, newest first."""
    versions = {
        int(path.name): path
        for path in base_path.glob("*")
        if path.name.isascii() and path.name.isdigit() and int(path.name) < 2**63 and path.is_dir()
    }
    return dict(sorted(versions.items(), reverse=True))


def require_versions(base_path: Path) -> None:
    """Raises `InputError` unless `base_path` contains a version directory."""
    if (base_path / "saved_model.pb").exists():
        raise InputError(f"{base_path} is one version. Pass its parent as --model_base_path.")
    if not find_versions(base_path):
        raise InputError(
            f"{base_path} holds no version. Run rbm-tf export, or set --model_base_path."
        )


def compute_fingerprint(version_dir: Path) -> Fingerprint:
    """Returns the path, size and modification time of the files in `version_dir`."""
    stats = {path: path.stat() for path in version_dir.rglob("*") if path.is_file()}
    return frozenset((path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items())
