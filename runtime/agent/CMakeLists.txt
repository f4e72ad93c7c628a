rankscope_library(agent COLD EXCLUDE main.cpp
  LINK rankscope_step rankscope_placement rankscope_spool rankscope_drain rankscope_sampling
       rankscope_tally PkgConfig::UCX PkgConfig::PMIX Threads::Threads)

add_executable(rankscope-agent main.cpp)
target_compile_options(rankscope-agent PRIVATE ${RANKSCOPE_COLD})
target_link_libraries(rankscope-agent PRIVATE rankscope_agent)
rankscope_install_private(rankscope-agent)
