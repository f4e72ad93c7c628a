rankscope_library(placement LINK PkgConfig::HWLOC fmt::fmt)
