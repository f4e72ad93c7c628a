if(RANKSCOPE_WITH_SLURM)
  add_library(simulated_pyxis MODULE simulated_pyxis.c)
  target_include_directories(simulated_pyxis SYSTEM PRIVATE "${SLURM_INCLUDE_DIR}")
endif()
