if(NOT TARGET simulated_cudart)
  return()
endif()

add_executable(simulated_gpu scenes.cpp)
target_link_libraries(simulated_gpu PRIVATE simulated_cudart ${CMAKE_DL_LIBS})
add_dependencies(simulated_gpu simulated_cupti)

add_executable(simulated_training training.c)
target_link_libraries(simulated_training PRIVATE simulated_cudart PkgConfig::OPENMPI)
add_dependencies(simulated_training simulated_cupti)

foreach(name replay rival)
  add_executable(simulated_${name} ${name}.cpp)
  target_compile_options(simulated_${name} PRIVATE -O1)
  target_link_libraries(simulated_${name} PRIVATE simulated_cudart simulated_cupti simulated_driver
    Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
