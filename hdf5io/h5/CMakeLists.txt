rankscope_library(h5 LINK PkgConfig::HDF5)
