add_executable(gpu_decode_bench decode_bench.cpp)
target_link_libraries(gpu_decode_bench PRIVATE rankscope_drain)

if(TARGET simulated_cudart)
  add_executable(gpu_record_bench record_bench.cpp)
  target_link_libraries(gpu_record_bench PRIVATE simulated_cudart simulated_driver ${CMAKE_DL_LIBS})
  add_dependencies(gpu_record_bench simulated_cupti)
endif()
