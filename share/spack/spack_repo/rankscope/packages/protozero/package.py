from spack.package import Prefix, Spec, install_tree, version
from spack_repo.builtin.build_systems.generic import Package


class Protozero(Package):  # type: ignore[misc]
    """A protocol buffer encoder in C++ headers. Spack's own repository lacks it."""

    homepage = "https://github.com/mapbox/protozero"
    git = "https://github.com/mapbox/protozero.git"

    version("1.7.1", tag="v1.7.1", commit="f379578a3f7c8162aac0ac31c2696de09a5b5f93")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        install_tree("include", prefix.include)
