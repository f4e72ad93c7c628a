# With debug information, and optimised as users' programs are. The tests build other variants.
add_executable(planted_inside planted_inside.c)
target_compile_options(planted_inside PRIVATE -g -O2 -fopenmp)
target_link_libraries(planted_inside PRIVATE PkgConfig::OPENMPI -fopenmp)

foreach(name blocked_threads file_calls)
  add_executable(${name} ${name}.c)
  target_compile_options(${name} PRIVATE -g -O2 -fno-builtin)
  target_link_libraries(${name} PRIVATE Threads::Threads)
endforeach()
