"""Running a command that changes the system or the checkout, so that nothing of it lasts."""

SCRIPT = """set -e
ip link set lo up
layers=$1; shift
while [ "$1" != -- ]; do
  layer=$(mktemp -d -p "$layers")
  mkdir "$layer/upper" "$layer/work"
  mount -t overlay -o "lowerdir=$1,upperdir=$layer/upper,workdir=$layer/work" overlay "$1"
  shift
done
shift
exec "$@"
"""


def in_overlays(scratch, *folders):
    """A command's prefix. It has only loopback, and its changes to the folders go to memory."""
    layers = scratch / "layers"
    layers.mkdir()
    return ["unshare", "--mount", "--net", "sh", "-c", f'mount -t tmpfs tmpfs "$1" && {SCRIPT}',
            "sh", layers, *folders, "--"]
