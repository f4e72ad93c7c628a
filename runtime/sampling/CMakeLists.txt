rankscope_library(sampling
  LINK rankscope_drain fmt::fmt PkgConfig::LIBDW Threads::Threads ${CMAKE_DL_LIBS})
