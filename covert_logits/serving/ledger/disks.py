"""Telling a network disk, on which SQLite's log doesn't work."""

from pathlib import Path

MOUNTS = Path("/proc/self/mounts")
_NETWORK_TYPES = {
    *("nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "gpfs", "beegfs", "afs", "wekafs"),
    *("sshfs", "glusterfs", "s3fs", "gcsfuse", "rclone", "ceph-fuse", "juicefs", "mountpoint-s3"),
}


def network_type_of(path: Path) -> str | None:
    """Only Linux says."""
    lines = MOUNTS.read_text(errors="replace").splitlines() if MOUNTS.exists() else []
    types = {Path(at.replace(r"\040", " ")): kind for _, at, kind, *_ in map(str.split, lines)}
    path = path.resolve()
    kind = next((types[place] for place in (path, *path.parents) if place in types), "")
    return kind if kind.removeprefix("fuse.") in _NETWORK_TYPES else None
