if(NOT TARGET simulated_cudart)
  return()
endif()

add_executable(simulated_gpu scenes.cpp)
target_link_libraries(simulated_gpu PRIVATE simulated_cudart ${CMAKE_DL_LIBS})
add_dependencies(simulated_gpu simulated_cupti)

add_executable(simulated_training training.c)
target_link_libraries(simulated_training PRIVATE simulated_cudart PkgConfig::OPENMPI)
add_dependencies(simulated_training simulated_cupti)
