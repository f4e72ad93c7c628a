rankscope_library(placement COLD
  LINK rankscope_os rankscope_vocabulary PkgConfig::HWLOC fmt::fmt)
