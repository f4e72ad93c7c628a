rankscope_library(placement LINK rankscope_os PkgConfig::HWLOC fmt::fmt)
