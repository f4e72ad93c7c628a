# The reader as a shared library with a CMake package, and the Debian package.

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
include(CPack)
