# The reader as a shared library with a CMake package, and the Debian and RPM packages.

# Shared, so that its users need neither HDF5's nor MPI's headers.
add_library(reader SHARED $<TARGET_OBJECTS:rankscope_read>)
target_link_libraries(reader PRIVATE $<TARGET_PROPERTY:rankscope_read,LINK_LIBRARIES>)
target_include_directories(reader INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(reader INTERFACE cxx_std_20)
set_target_properties(reader PROPERTIES
  OUTPUT_NAME rankscope_reader VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
install(TARGETS reader EXPORT rankscope LIBRARY DESTINATION lib)
install(EXPORT rankscope NAMESPACE rankscope:: FILE rankscopeConfig.cmake
  DESTINATION lib/cmake/rankscope)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(rankscopeConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/rankscopeConfigVersion.cmake"
  DESTINATION lib/cmake/rankscope)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The rankscope project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION
  "srun --profile=all binds each rank, records its MPI, CUDA and NVTX activity,
and writes one HDF5 file, however the job ends.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "python3-h5py, python3-pandas")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "slurm-wlm, openmpi-bin")
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_DESCRIPTION "${CPACK_PACKAGE_DESCRIPTION}")
set(CPACK_RPM_PACKAGE_GROUP Development/Tools)
set(CPACK_RPM_PACKAGE_SUGGESTS "python3-h5py, python3-pandas, slurm")
# Other packages own these folders, and rpm refuses a second owner with another mode.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/lib/cmake /usr/share/man
  /usr/share/man/man1 /usr/share/man/man8 /usr/share/bash-completion
  /usr/share/bash-completion/completions)
# RHEL keeps Open MPI in a module's folder, and its packages provide those libraries under other
# names than a program outside that folder would require.
set(CPACK_RPM_SPEC_MORE_DEFINE "%define __requires_exclude ^lib(mpi|hdf5)[.]so")
set(CPACK_RPM_PACKAGE_REQUIRES "openmpi, hdf5-openmpi" CACHE STRING
  "The RPMs that hold the Open MPI and HDF5 of this build; empty for a site's own")
include(CPack)
