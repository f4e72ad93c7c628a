"""CMake's refusal of what is too old. The old libraries are simulated by their descriptions."""

import pytest

from harness import SOURCE, run


def refusal(folder, *options):
    result = run("cmake", "-S", SOURCE, "-B", folder / "build", "-DBUILD_TESTING=OFF", *options,
                 env={"PKG_CONFIG_PATH": str(folder)}, status=1)
    assert result.stderr.count("CMake Error") == 1
    return " ".join(result.stderr.split())


@pytest.mark.parametrize("module, version, sentence", [
    ("pmix", "2.2.5", "PMIx 3.2 or later, but this is 2.2.5. Install libpmix-dev or pmix-devel"),
    ("ompi-c", "4.0.5", "Open MPI 4.1 or later, but this is 4.0.5. Install libopenmpi-dev")])
def test_an_old_library(tmp_path, module, version, sentence):
    (tmp_path / f"{module}.pc").write_text(f"Name: {module}\nDescription: \nVersion: {version}\n")
    assert sentence in refusal(tmp_path)


@pytest.mark.parametrize("settings, sentence", [
    ('#define H5_VERSION "1.14.5"', "is serial. Install libhdf5-openmpi-dev or hdf5-openmpi-devel"),
    ('#define H5_VERSION "1.8.12"\n#define H5_HAVE_PARALLEL 1', "or later, but this is 1.8.12")],
    ids=["serial", "old"])
def test_an_unfit_hdf5(tmp_path, settings, sentence):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/H5pubconf.h").write_text(settings)
    assert sentence in refusal(tmp_path, f"-DCMAKE_PREFIX_PATH={tmp_path}")


def test_an_old_slurm(tmp_path):
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/slurm_version.h").write_text("#define SLURM_VERSION_NUMBER 0x150808\n")
    assert "needs Slurm 22.05 or later" in refusal(tmp_path, f"-DSLURM_INCLUDE_DIR={tmp_path}")
