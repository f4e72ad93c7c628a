rankscope_library(h5 LINK rankscope_public rankscope_os rankscope::hdf5)
