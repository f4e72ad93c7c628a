add_executable(scenario scenario.c)
target_link_libraries(scenario PRIVATE PkgConfig::OPENMPI ${CMAKE_DL_LIBS})
if(RANKSCOPE_WITH_CUDA)
  target_include_directories(scenario SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

add_executable(scenario_static static.c)
target_link_options(scenario_static PRIVATE -static)

add_library(memory_hog MODULE memory_hog.c)

add_library(greedy_agent MODULE greedy_agent.c)
target_link_libraries(greedy_agent PRIVATE Threads::Threads)

add_executable(spawner spawner.c)

if(RANKSCOPE_WITH_CUDA)
  add_executable(crowd crowd.c)
  target_include_directories(crowd SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(crowd PRIVATE ${CMAKE_DL_LIBS})
endif()
