rankscope_library(write LINK rankscope_h5)
