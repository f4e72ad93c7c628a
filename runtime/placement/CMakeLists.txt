rankscope_library(placement LINK rankscope_os rankscope_vocabulary PkgConfig::HWLOC fmt::fmt)
