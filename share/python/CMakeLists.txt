set(destination share/rankscope/python)
file(GLOB files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
  pyproject.toml rankscope/*.py rankscope/py.typed)
foreach(file IN LISTS files)
  configure_file("${file}" "${PROJECT_BINARY_DIR}/${destination}/${file}" COPYONLY)
  get_filename_component(folder "${destination}/${file}" DIRECTORY)
  install(FILES "${file}" DESTINATION "${folder}")
endforeach()
